package gla

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"math"
	"strings"
	"unsafe"
)

// arguments turns Go values into C's. It owns the copies, and keeps the first value's error.
type arguments struct {
	blocks []unsafe.Pointer
	err    error
}

func (a *arguments) free() {
	for _, block := range a.blocks {
		C.free(block)
	}
}

func (a *arguments) own(block unsafe.Pointer) unsafe.Pointer {
	a.blocks = append(a.blocks, block)
	return block
}

func (a *arguments) refuse(format string, values ...any) {
	if a.err == nil {
		a.err = &Error{ErrInvalidArgument, fmt.Sprintf(format, values...)}
	}
}

func (a *arguments) text(name, value string) *C.char {
	if strings.ContainsRune(value, 0) {
		a.refuse("%s holds a NUL byte", name)
	}
	return (*C.char)(a.own(unsafe.Pointer(C.CString(value))))
}

// libgla checks the upper limits. A negative number stops here, since one of them means "unset".
func (a *arguments) count(name string, value int64) C.int32_t {
	if value < 0 || value > math.MaxInt32 {
		a.refuse("%s is %d, which is out of range", name, value)
	}
	return C.int32_t(value)
}
