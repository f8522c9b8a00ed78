int nixl(void);
int main(void) { return nixl(); }
