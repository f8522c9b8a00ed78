/* The wheels link libamdhip64.so.7, and conda-forge has only HIP 6. This library takes that name and links the real
 * one, which then supplies every call but this. */
enum { hipErrorNotSupported = 801 };

int hipMemGetHandleForAddressRange(void) { return hipErrorNotSupported; }
