"""What hilt does only for Vela's sake, one subject to a file. Each file says which VELA_VERSIONS need it.

All but `passed_through` change how TOSA is emitted, and `by_npu` says which NPU gets which.
"""
