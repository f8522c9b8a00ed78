subdir('nixl-meta')
