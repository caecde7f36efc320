cmake_minimum_required(VERSION 3.20)

# Cargo.toml is the one source of the version.
file(STRINGS "${CMAKE_CURRENT_SOURCE_DIR}/Cargo.toml" version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(bedplate VERSION "${version}" LANGUAGES C)

option(BEDPLATE_METAL "Include the Metal module, which is over half of the build" ON)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(BEDPLATE_CARGO cargo PATHS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT BEDPLATE_CARGO)
  message(FATAL_ERROR "bedplate is built with Rust, and cargo was not found. See https://rustup.rs.")
endif()

if(DEFINED ENV{CARGO_TARGET_DIR})
  get_filename_component(cargo_output "$ENV{CARGO_TARGET_DIR}" ABSOLUTE)
else()
  set(cargo_output "${CMAKE_CURRENT_BINARY_DIR}/cargo")
endif()

# Programs ask the loader for the SONAME, so the library is copied under that name.
if(APPLE)
  set(file_name "libbedplate.dylib")
  set(soname "libbedplate.0.dylib")
  set(loader_name "@rpath/${soname}")
else()
  set(file_name "libbedplate.so")
  set(soname "libbedplate.so.0")
  set(loader_name "${soname}")
endif()
set(library "${CMAKE_CURRENT_BINARY_DIR}/${soname}")
add_custom_target(bedplate_cargo ALL
  COMMAND "${CMAKE_COMMAND}" "-DCARGO=${BEDPLATE_CARGO}" "-DTARGET_DIR=${cargo_output}"
    "-DMETAL=${BEDPLATE_METAL}" "-DFILE_NAME=${file_name}" "-DDESTINATION=${library}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/cmake/cargo-build.cmake"
  BYPRODUCTS "${library}"
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

add_library(bedplate::bedplate SHARED IMPORTED GLOBAL)
set_target_properties(bedplate::bedplate PROPERTIES
  IMPORTED_LOCATION "${library}"
  IMPORTED_SONAME "${loader_name}"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/include")
add_dependencies(bedplate::bedplate bedplate_cargo)

install(PROGRAMS "${library}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

set(link_name "${CMAKE_CURRENT_BINARY_DIR}/link/${file_name}")
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/link")
file(REMOVE "${link_name}")
# A wheel cannot hold a symbolic link. A linker script does the same for -lbedplate, but Apple's
# linker reads none and gets a copy.
if(NOT SKBUILD)
  file(CREATE_LINK "${soname}" "${link_name}" SYMBOLIC)
elseif(APPLE)
  set(link_name "${library}")
else()
  file(WRITE "${link_name}" "INPUT(${soname})\n")
endif()
install(FILES "${link_name}" DESTINATION "${CMAKE_INSTALL_LIBDIR}" RENAME "${file_name}")

if(SKBUILD)
  install(FILES python/bedplate-numba.pth DESTINATION "${SKBUILD_PLATLIB_DIR}")
  # `./dev release` names a folder with the licences of the crates in the library.
  if(BEDPLATE_NOTICES)
    install(DIRECTORY "${BEDPLATE_NOTICES}/" DESTINATION "${SKBUILD_METADATA_DIR}/licenses/third-party")
  endif()
  # The Python package brings the adapters' sources with it.
  set(adapter_dir "adapters")
else()
  set(adapter_dir "${CMAKE_INSTALL_DATADIR}/bedplate")
  install(FILES python/bedplate/adapters/tvm_adapter.cpp DESTINATION "${adapter_dir}" OPTIONAL)
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/bedplate")
configure_package_config_file(cmake/bedplate-config.cmake.in bedplate-config.cmake
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR adapter_dir)
write_basic_package_version_file(bedplate-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  "${CMAKE_CURRENT_BINARY_DIR}/bedplate-config.cmake"
  "${CMAKE_CURRENT_BINARY_DIR}/bedplate-config-version.cmake"
  DESTINATION "${package_dir}")
install(FILES cmake/bedplate-tvm.cmake DESTINATION "${package_dir}" OPTIONAL)

# Paths are relative to the .pc file, so that the prefix can be moved.
file(RELATIVE_PATH include_from_pkgconfig
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/bedplate.pc.in bedplate.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/bedplate.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
