"""Reading ELF files and the GPU code in them, with seeks and bounded memory."""
