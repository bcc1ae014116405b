# The library, its header, a CMake package and a pkg-config file. All of it may be moved afterwards.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gla)
install(TARGETS gla EXPORT gla)
install(FILES include/gla.h TYPE INCLUDE)
install(FILES ../LICENSE TYPE DOC)
install(EXPORT gla NAMESPACE gla:: FILE glaConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(glaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/glaConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH GLA_PKG_CONFIG_TO_PREFIX ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH GLA_PKG_CONFIG_TO_INCLUDE ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/gla.pc.in gla.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gla.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
