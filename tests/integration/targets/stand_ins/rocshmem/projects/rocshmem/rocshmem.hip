#include <stand_in.h>
KERNEL(rocshmem_put)
