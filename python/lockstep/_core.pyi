# The extension module, built from python/src.
