bin_PROGRAMS = ucx_info
ucx_info_SOURCES = ucx.c

sharedlibdir = $(libdir)
sharedlib_PROGRAMS = libucp.so
libucp_so_SOURCES = ucx.c
libucp_so_LDFLAGS = -shared -Wl,--no-as-needed
libucp_so_LDADD = -lrdmacm -l:libmlx5.so.1

if HAVE_ROCM
moduledir = $(libdir)/ucx
module_PROGRAMS = libuct_rocm.so
libuct_rocm_so_SOURCES = ucx.c
libuct_rocm_so_LDFLAGS = -shared -Wl,--no-as-needed
libuct_rocm_so_LDADD = -L$(with_rocm)/lib -lamdhip64
endif
