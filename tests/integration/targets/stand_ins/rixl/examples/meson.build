executable('nixl_example', '../user.c', link_with: library, install: true)
