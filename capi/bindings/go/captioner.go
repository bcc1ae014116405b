// Package gla captions photos with libgla, which it finds through pkg-config.
//
//	captioner, err := gla.Open("bundle", gla.Options{})
//	...
//	defer captioner.Close()
//	result, err := captioner.Caption(ctx, gla.Photo{Data: jpeg}, gla.BeamSize(5))
package gla

// #cgo pkg-config: gla
// #include <gla.h>
import "C"

import (
	"context"
	"sync"
	"time"
)

// Tests cannot import "C", so they check the layouts through this.
type cStructs struct {
	gla_options      C.gla_options
	gla_info         C.gla_info
	gla_photo        C.gla_photo
	gla_call_options C.gla_call_options
	gla_caption      C.gla_caption
	gla_object       C.gla_object
	gla_result       C.gla_result
}

// Version returns libgla's version, such as "0.1.0".
func Version() string { return C.GoString(C.gla_version()) }

// Info says what really runs; gla_info in gla.h describes each field.
type Info struct {
	Encoder, Decoder, Precision, ONNXRuntime string
	ImageSize, Threads, BatchSize, QueueSize int
	Untrained, DecodesPhotos                 bool
	GivesConfidence, TF32                    bool
}

// A Captioner is a loaded model. Share one among goroutines: their photos are merged into batches.
type Captioner struct {
	handle     *C.gla_captioner
	info       Info
	releaseLog func()
	released   sync.Once
}

// Open verifies and loads the bundle in a folder.
func Open(bundle string, options Options) (*Captioner, error) {
	var a arguments
	defer a.free()
	path, settings := a.text("the bundle's path", bundle), options.toC(&a)
	if a.err != nil {
		return nil, a.err
	}
	releaseLog := setLog(&settings, options.Log)
	var handle *C.gla_captioner
	var failure *C.gla_error
	if status := C.gla_open(path, &settings, &handle, &failure); status != C.GLA_OK {
		releaseLog()
		return nil, takeError(status, failure)
	}
	return &Captioner{handle: handle, info: readInfo(whole(C.gla_get_info(handle))), releaseLog: releaseLog}, nil
}

func readInfo(info C.gla_info) Info {
	return Info{
		Encoder:         C.GoString(info.encoder),
		Decoder:         C.GoString(info.decoder),
		Precision:       C.GoString(info.precision),
		ONNXRuntime:     C.GoString(info.onnxruntime),
		ImageSize:       int(info.image_size),
		Threads:         int(info.threads),
		BatchSize:       int(info.batch_size),
		QueueSize:       int(info.queue_size),
		Untrained:       info.untrained != 0,
		DecodesPhotos:   info.decodes_photos != 0,
		GivesConfidence: info.gives_confidence != 0,
		TF32:            info.tf32 != 0,
	}
}

// Info says what really runs.
func (c *Captioner) Info() Info { return c.info }

// Close waits for the calls in flight, then frees the model. Later calls get ErrClosed.
// It may be called more than once, and always returns nil.
func (c *Captioner) Close() error {
	C.gla_close(c.handle)
	c.released.Do(c.releaseLog)
	return nil
}

// Caption captions one photo. See CaptionAll for what ctx does.
func (c *Captioner) Caption(ctx context.Context, photo Photo, options ...SearchOption) (Result, error) {
	results, err := c.CaptionAll(ctx, []Photo{photo}, options...)
	if err != nil {
		return Result{Err: err}, err
	}
	return results[0], results[0].Err
}

// CaptionAll returns a Result for each photo. A bad photo fails alone, in its Result's Err.
//
// It returns ctx's error as soon as ctx is done. At a deadline libgla also drops the photos that
// are still queued. It cannot be told of a cancellation, so that work goes on and is discarded.
func (c *Captioner) CaptionAll(ctx context.Context, photos []Photo, options ...SearchOption) ([]Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var settings C.gla_call_options
	C.gla_call_options_clear(&settings, C.sizeof_gla_call_options)
	s := &search{options: settings}
	for _, option := range options {
		option(s)
	}
	inputs := make([]C.gla_photo, len(photos))
	for i, photo := range photos {
		inputs[i] = photo.toC(&s.arguments)
	}
	if s.err != nil {
		s.free()
		return nil, s.err
	}
	if deadline, ok := ctx.Deadline(); ok {
		// Rounded up, so that libgla never gives up before ctx does.
		s.options.timeout_ms = C.int64_t(time.Until(deadline).Milliseconds() + 1)
	}

	var results []Result
	done := make(chan error, 1)
	go func() {
		defer s.free()
		var err error
		results, err = c.run(inputs, s.options)
		done <- err
	}()
	select {
	case err := <-done:
		return results, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Captioner) run(photos []C.gla_photo, options C.gla_call_options) ([]Result, error) {
	var first *C.gla_photo
	if len(photos) > 0 {
		first = &photos[0]
	}
	var found *C.gla_results
	var failure *C.gla_error
	status := C.gla_caption_photos(c.handle, first, C.size_t(len(photos)), &options, &found, &failure)
	if status != C.GLA_OK {
		return nil, takeError(status, failure)
	}
	defer C.gla_results_free(found)
	results := make([]Result, len(photos))
	for i := range results {
		results[i] = readResult(whole(C.gla_results_get(found, C.size_t(i))))
	}
	return results, nil
}
