# The CUDA module. It links the CUDA runtime statically, and no other NVIDIA library.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is older than CUDA 12")
endif()

execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE known
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known "${known}")
list(FILTER known EXCLUDE REGEX "^[1-6].$")  # WMMA begins with 70.
list(JOIN known "|" known)

if(NOT JAXSPARSE_CUDA_ARCHITECTURES MATCHES "^([0-9]+([,;][0-9]+)*)?$")
  message(FATAL_ERROR "JAXSPARSE_CUDA_ARCHITECTURES must be numbers such as 80,90")
endif()
string(REPLACE "," ";" architectures "${JAXSPARSE_CUDA_ARCHITECTURES}")
list(FILTER architectures INCLUDE REGEX "^(${known})$")
if(NOT architectures)  # None was asked for that this toolkit knows. A newer GPU can use the PTX.
  set(architectures 75 80 86 89 90 100 120)
  list(FILTER architectures INCLUDE REGEX "^(${known})$")
endif()
list(SORT architectures COMPARE NATURAL)
list(GET architectures -1 newest)
list(JOIN architectures "," machine_code)
list(TRANSFORM architectures APPEND -real)
message(STATUS "jaxsparse: CUDA ${CMAKE_CUDA_COMPILER_VERSION}, for ${machine_code} and PTX ${newest}")

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
pybind11_add_module(_jaxsparse_cuda NO_EXTRAS module.cc ${kernels})
set_target_properties(
  _jaxsparse_cuda
  PROPERTIES CUDA_ARCHITECTURES "${architectures};${newest}-virtual"
             CUDA_STANDARD 17
             CUDA_RUNTIME_LIBRARY Static
             CUDA_VISIBILITY_PRESET hidden
             LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
find_package(Threads REQUIRED)
target_link_libraries(_jaxsparse_cuda PRIVATE Threads::Threads)
target_include_directories(_jaxsparse_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set_source_files_properties(
  module.cc PROPERTIES COMPILE_DEFINITIONS
                       "JAXSPARSE_MACHINE_CODE=${machine_code};JAXSPARSE_PTX=${newest}")
# Keeps this copy of the runtime apart from any other in the process.
target_link_options(_jaxsparse_cuda PRIVATE "LINKER:--exclude-libs,ALL")

set(flags --expt-relaxed-constexpr --threads=0 -lineinfo -Xfatbin=-compress-all)
if(JAXSPARSE_CUDA_STRICT)
  list(APPEND flags "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error"
       --Werror=cross-execution-space-call)
endif()
target_compile_options(_jaxsparse_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
install(TARGETS _jaxsparse_cuda LIBRARY DESTINATION .)
