#include <kernel_module.hip>
