# The libraries, their headers, and the files behind find_package(gg).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gg)
install(TARGETS gg_base gg_cpu EXPORT gg INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY base/include/gg cpu_backend/include/gg DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT gg NAMESPACE gg:: FILE ggConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ggConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ggConfigVersion.cmake DESTINATION ${package_dir})
