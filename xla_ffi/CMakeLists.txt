cmake_minimum_required(VERSION 3.21)
project(jaxsparse LANGUAGES CXX)

option(JAXSPARSE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(JAXSPARSE_EMULATE_AVX512
       "For tests: build the AVX-512 routines from AVX2 instructions, so that more machines run them"
       OFF)
set(JAXSPARSE_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if nvcc works")
set(JAXSPARSE_CUDA_ARCHITECTURES "" CACHE STRING "Such as 80,90; by default all that are supported")
option(JAXSPARSE_CUDA_STRICT "Fail if a CUDA kernel spills registers or uses local memory" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CheckCXXCompilerFlag)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import jaxlib.version as v, os; print(os.path.dirname(v.__file__), v.__version__, sep=';')"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(GET jaxlib 0 jaxlib_dir)
list(GET jaxlib 1 jaxlib_version)

include_directories("${PROJECT_SOURCE_DIR}")
include_directories(SYSTEM "${jaxlib_dir}/include")
add_compile_definitions(JAXSPARSE_JAXLIB="${jaxlib_version}")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(JAXSPARSE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

# The module is top-level, not inside the package, so that a checkout finds an installed one.
# NO_EXTRAS: link-time optimisation could move wide instructions into baseline code.
file(GLOB handlers CONFIGURE_DEPENDS cpu/*.cc)
pybind11_add_module(_jaxsparse_cpu NO_EXTRAS ${handlers})
install(TARGETS _jaxsparse_cpu LIBRARY DESTINATION .)

# One source, compiled once for each instruction set; cpu/isa.cc chooses at run time.
function(add_instruction_set name lanes registers)
  add_library(simd_${name} OBJECT cpu/simd/routines.cc)
  target_compile_definitions(simd_${name} PRIVATE JAXSPARSE_ISA=${name} JAXSPARSE_LANES=${lanes}
                                                  JAXSPARSE_REGISTERS=${registers})
  target_compile_options(simd_${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(_jaxsparse_cpu PRIVATE simd_${name})
endfunction()

# The same with bfloat16 dot products, if the compiler knows the last flag, which turns them on.
function(add_bfloat16_set name)
  list(GET ARGN -1 flag)
  check_cxx_compiler_flag(${flag} compiles_${name})
  if(compiles_${name})
    add_instruction_set(${name} ${ARGN} -DJAXSPARSE_BFLOAT16)
    target_compile_definitions(_jaxsparse_cpu PRIVATE JAXSPARSE_HAS_BFLOAT16)
  endif()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(baseline 4 16)
  add_instruction_set(avx2 8 16 -mavx2 -mfma)
  if(JAXSPARSE_EMULATE_AVX512)
    add_instruction_set(avx512 16 32 -mavx2 -mfma -Wno-psabi)
    add_bfloat16_set(avx512_bf16 16 32 -Wno-psabi -mavx2 -mfma)
    target_compile_definitions(_jaxsparse_cpu PRIVATE JAXSPARSE_EMULATE_AVX512)
  else()
    set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
    add_instruction_set(avx512 16 32 ${avx512})
    add_bfloat16_set(avx512_bf16 16 32 ${avx512} -mavx512bf16)
  endif()
else()
  add_instruction_set(baseline 4 32)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_bfloat16_set(neon_bf16 4 32 -march=armv8.2-a+bf16)
  endif()
endif()

string(TOUPPER "${JAXSPARSE_CUDA}" cuda)
if(cuda AND NOT DEFINED ENV{CUDACXX})  # build_backend.py sets that for NVIDIA's wheels.
  find_package(CUDAToolkit 12.0 QUIET)  # Unlike the language, it looks in /usr/local/cuda too.
  if(CUDAToolkit_FOUND)
    set(ENV{CUDACXX} "${CUDAToolkit_NVCC_EXECUTABLE}")
  endif()
endif()
if(cuda STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER OR NOT DEFINED ENV{CUDACXX})
    message(STATUS "jaxsparse: no working nvcc of CUDA 12 or newer, so no CUDA module")
    set(cuda OFF)
  endif()
endif()
if(cuda)
  message(STATUS "jaxsparse: should the CUDA module fail to build, JAXSPARSE_CUDA=OFF leaves it out")
  enable_language(CUDA)
  add_subdirectory(cuda)
endif()
