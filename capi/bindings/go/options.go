package gla

// #include <gla.h>
import "C"

import (
	"time"
	"unsafe"
)

// A Device is where the model runs.
type Device int32

const (
	CPU  Device = C.GLA_DEVICE_CPU
	CUDA Device = C.GLA_DEVICE_CUDA
)

// An Encoder overrides the Device for the encoder. Zero follows the Device.
type Encoder int32

const (
	EncoderCPU      Encoder = C.GLA_ENCODER_CPU
	EncoderCUDA     Encoder = C.GLA_ENCODER_CUDA
	EncoderTensorRT Encoder = C.GLA_ENCODER_TENSORRT
	EncoderONNXCPU  Encoder = C.GLA_ENCODER_ONNX_CPU
)

// A Decoder overrides the Device for the decoder. Zero follows the Device.
type Decoder int32

const (
	DecoderCPU  Decoder = C.GLA_DECODER_CPU
	DecoderCUDA Decoder = C.GLA_DECODER_CUDA
)

// Options are those of gla_options in gla.h. The zero value of each is its default.
type Options struct {
	Device    Device
	Encoder   Encoder
	Decoder   Decoder
	GPUIndex  int
	Threads   int
	BatchSize int           // the most photos that run together
	BatchWait time.Duration // how long a photo may wait for others to fill its batch
	QueueSize int           // the most photos in progress; a call past it gets ErrBusy
	// Log gets the messages of every level, perhaps on several threads at once.
	// It must not panic, caption or close.
	Log func(level LogLevel, message string)
}

func (o Options) toC(a *arguments) (options C.gla_options) {
	C.gla_options_init(&options, C.sizeof_gla_options)
	options.device = C.gla_device(o.Device)
	options.encoder = C.gla_encoder(o.Encoder)
	options.decoder = C.gla_decoder(o.Decoder)
	options.gpu_index = a.count("GPUIndex", int64(o.GPUIndex))
	options.threads = a.count("Threads", int64(o.Threads))
	options.batch_size = a.count("BatchSize", int64(o.BatchSize))
	options.batch_wait_us = a.count("BatchWait in microseconds", o.BatchWait.Microseconds())
	options.queue_size = a.count("QueueSize", int64(o.QueueSize))
	return options
}

// A SearchOption overrides one of the bundle's defaults for one call.
type SearchOption func(*search)

type search struct {
	arguments
	options C.gla_call_options
}

// BeamSize sets how many hypotheses are kept at each step, from 1 to 16.
func BeamSize(size int) SearchOption {
	return func(s *search) { s.options.beam_size = s.count("BeamSize", int64(size)) }
}

// MinLength sets how many words come before a caption may end.
func MinLength(words int) SearchOption {
	return func(s *search) { s.options.min_length = s.count("MinLength", int64(words)) }
}

// MaxLength sets how many steps run before a caption is cut off, at most 256.
func MaxLength(steps int) SearchOption {
	return func(s *search) { s.options.max_length = s.count("MaxLength", int64(steps)) }
}

// NBest sets how many captions come back, the best one included. 0 is the whole beam.
func NBest(captions int) SearchOption {
	return func(s *search) { s.options.n_best = s.count("NBest", int64(captions)) }
}

// LengthPenalty orders captions by score / length ^ power.
func LengthPenalty(power float64) SearchOption {
	return func(s *search) { s.options.length_penalty = C.double(power) }
}

// NoRepeatNgramSize keeps any run of this many words from occurring twice. 0 is off.
func NoRepeatNgramSize(words int) SearchOption {
	return func(s *search) { s.options.no_repeat_ngram_size = s.count("NoRepeatNgramSize", int64(words)) }
}

// Prefix starts every caption with these words.
func Prefix(words string) SearchOption {
	return func(s *search) { s.options.prefix = s.text("Prefix", words) }
}

// BannedWords are never said. With no words, it lifts the bundle's own list.
func BannedWords(words ...string) SearchOption {
	return func(s *search) {
		list := make([]*C.char, len(words)+1) // never empty, since NULL means the bundle's list
		for i, word := range words {
			list[i] = s.text("BannedWords", word)
		}
		bytes := unsafe.Slice((*byte)(unsafe.Pointer(&list[0])), len(list)*int(unsafe.Sizeof(list[0])))
		s.options.banned_words = (**C.char)(s.own(C.CBytes(bytes)))
		s.options.banned_word_count = s.count("the number of BannedWords", int64(len(words)))
	}
}
