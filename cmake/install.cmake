# The libraries, their headers, and the files behind find_package(gg).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gg)

# It rises whenever a compiled program would break, as when an argument struct grows.
set(soversion 1)
set_target_properties(gg_base gg_cpu PROPERTIES SOVERSION ${soversion})

if(SKBUILD)
  # A wheel holds no links, and a copy of a library would have settings of its own.
  set(namelink NAMELINK_SKIP)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    foreach(name libgg_base.so libgg_cpu.so)
      file(WRITE ${PROJECT_BINARY_DIR}/linker_scripts/${name} "INPUT(${name}.${soversion})\n")
    endforeach()
    install(DIRECTORY ${PROJECT_BINARY_DIR}/linker_scripts/ DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endif()
install(TARGETS gg_base gg_cpu EXPORT gg
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} ${namelink}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY base/include/gg cpu_backend/include/gg DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT gg NAMESPACE gg:: FILE ggConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ggConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ggConfigVersion.cmake DESTINATION ${package_dir})
