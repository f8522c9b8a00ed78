int nixl(void) { return 0; }
