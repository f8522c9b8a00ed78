#ifdef __cplusplus
#define EXPORT extern "C"
#else
#define EXPORT
#endif

#ifdef __HIP__
typedef struct { unsigned x, y, z; } dim3;
EXPORT int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
#define KERNEL(name) EXPORT __attribute__((global)) void name(int *p) { *p = 1; }
#endif

/* An empty extension module. Its PyModuleDef is written out, so that another CPU's build needs no headers. */
EXPORT void *PyModuleDef_Init(void *);
#define PYTHON_MODULE(name) NAMED_MODULE(name)
#define NAMED_MODULE(name) \
    static const void *definition[13] = {(void *)1, 0, 0, 0, 0, #name}; \
    EXPORT __attribute__((visibility("default"))) void *PyInit_##name(void) { return PyModuleDef_Init(definition); }
