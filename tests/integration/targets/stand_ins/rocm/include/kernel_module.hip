#include <stand_in.h>
KERNEL(kernel)
PYTHON_MODULE(MODULE)
