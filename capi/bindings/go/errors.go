package gla

// #include <gla.h>
import "C"

import "context"

// A Status is a kind of failure. Test for one with errors.Is.
type Status int32

const (
	ErrInvalidArgument  Status = C.GLA_INVALID_ARGUMENT
	ErrBadBundle        Status = C.GLA_BAD_BUNDLE
	ErrBadPhoto         Status = C.GLA_BAD_PHOTO
	ErrPhotoTooLarge    Status = C.GLA_PHOTO_TOO_LARGE
	ErrUnsupportedPhoto Status = C.GLA_UNSUPPORTED_PHOTO
	ErrUnavailable      Status = C.GLA_UNAVAILABLE
	ErrBusy             Status = C.GLA_BUSY
	ErrClosed           Status = C.GLA_CLOSED
	ErrOutOfMemory      Status = C.GLA_OUT_OF_MEMORY
	ErrNotFinite        Status = C.GLA_NOT_FINITE
	ErrRuntime          Status = C.GLA_RUNTIME_ERROR
)

// Error returns the status's name in gla.h.
func (s Status) Error() string { return C.GoString(C.gla_status_name(C.gla_status(s))) }

// An Error is a Status with its cause and any remedy.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return "gla: " + e.Message }
func (e *Error) Unwrap() error { return e.Status }

// takeError frees failure.
func takeError(status C.gla_status, failure *C.gla_error) error {
	defer C.gla_error_free(failure)
	if status == C.GLA_DEADLINE_EXCEEDED {
		return context.DeadlineExceeded
	}
	return &Error{Status(status), C.GoString(C.gla_error_message(failure))}
}
