import sys
import types

# Like upstream with no GPU: the native module's name imports, and the file is never loaded.
sys.modules["lmcache.c_ops"] = types.ModuleType("lmcache.python_ops_fallback")
