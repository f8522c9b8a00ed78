#include <stand_in.h>
KERNEL(rocshmem_put)
EXPORT int numa_available(void);
EXPORT int rocshmem_init(void) { return numa_available(); }
