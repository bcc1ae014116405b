package gla

// #include <gla.h>
// #include <stdlib.h>
// void glaGoLog(void* user, gla_log_level level, char* message);
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// A LogLevel says how much a message matters.
type LogLevel int32

const (
	LogDebug   LogLevel = C.GLA_LOG_DEBUG   // each batch's size
	LogInfo    LogLevel = C.GLA_LOG_INFO    // what runs
	LogWarning LogLevel = C.GLA_LOG_WARNING // such as that the bundle is untrained
)

// setLog returns what to call once libgla can no longer log.
func setLog(options *C.gla_options, log func(LogLevel, string)) (release func()) {
	if log == nil {
		return func() {}
	}
	// C may keep no Go pointer, so the handle lives in C's memory.
	handle := cgo.NewHandle(log)
	user := C.malloc(C.size_t(unsafe.Sizeof(handle)))
	*(*cgo.Handle)(user) = handle
	options.log, options.log_user = C.gla_log_callback(C.glaGoLog), user
	options.log_level = C.GLA_LOG_DEBUG
	return func() {
		handle.Delete()
		C.free(user)
	}
}

//export glaGoLog
func glaGoLog(user unsafe.Pointer, level C.gla_log_level, message *C.char) {
	(*cgo.Handle)(user).Value().(func(LogLevel, string))(LogLevel(level), C.GoString(message))
}
