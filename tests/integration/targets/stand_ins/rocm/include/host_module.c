#include <stand_in.h>
PYTHON_MODULE(MODULE)
