# The module `_cuda` from the real sources, by the host's compiler. This folder hides CUDA's headers.
Python_add_library(stand_in MODULE ${kernels} ../../csrc/bindings/cuda.cpp ../../csrc/cuda/launch.cpp
                   block.cpp fences.cpp runtime.cpp $<TARGET_OBJECTS:call>)
set_target_properties(stand_in PROPERTIES SUFFIX .so)
target_include_directories(stand_in PRIVATE . ../../csrc/cuda)
target_compile_definitions(stand_in PRIVATE CFREC_LEVEL=gpu [[CFREC_BUILT_FOR="the host"]])
target_compile_options(stand_in PRIVATE -O2 -Wall -Wno-unknown-pragmas -fno-math-errno -fcf-protection=none)
