package gla

// #include <gla.h>
import "C"

// A Format says what a Photo's data holds. Pixels are upright sRGB with one byte a channel.
type Format int32

const (
	Encoded Format = C.GLA_FORMAT_ENCODED // the bytes of a file: JPEG, PNG, WebP and so on
	RGB     Format = C.GLA_FORMAT_RGB
	BGR     Format = C.GLA_FORMAT_BGR
	RGBA    Format = C.GLA_FORMAT_RGBA // not premultiplied, so image.NRGBA and not image.RGBA
	BGRA    Format = C.GLA_FORMAT_BGRA
	Grey    Format = C.GLA_FORMAT_GREY
)

// A Photo is a file or pixels. A file needs only Data.
type Photo struct {
	Data          []byte
	Format        Format
	Width, Height int
	Stride        int // bytes from the start of one row to the start of the next
}

// The data is copied, since a cancelled call may still be reading it after the caller has moved on.
func (p Photo) toC(a *arguments) C.gla_photo {
	return C.gla_photo{
		struct_size: C.sizeof_gla_photo,
		data:        a.own(C.CBytes(p.Data)),
		size:        C.size_t(len(p.Data)),
		format:      C.gla_format(p.Format),
		width:       a.count("Width", int64(p.Width)),
		height:      a.count("Height", int64(p.Height)),
		stride:      a.count("Stride", int64(p.Stride)),
	}
}
