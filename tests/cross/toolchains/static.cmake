# A static program needs none of the other system's libraries when it runs.
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
