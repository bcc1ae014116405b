package gla

// #include <gla.h>
import "C"

import "unsafe"

// A Caption is one sentence about a photo.
type Caption struct {
	Text       string
	Score      float32 // the sum of log-probabilities, the end token's included
	CutOff     bool    // it reached MaxLength without ending
	Words      []string
	Tokens     []int32     // the words' numbers in the vocabulary
	WordScores []float32   // each word's log-probability
	Attention  [][]float32 // for each word: the scene, then each of the Objects
	// From 0 to 1: about the chance that it names the subject and invents nothing.
	Confidence    float32
	HasConfidence bool // false if the model cannot give one
}

// An Object is something that the detector found.
type Object struct {
	Label      string
	LabelIndex int // in the manifest's labels
	Score      float32
	Box        [4]float32 // left, top, right and bottom, in the upright photo's pixels
}

// A Result is the best Caption of one photo, with what else was found.
type Result struct {
	Caption
	Alternatives  []Caption // the next best, in order
	Objects       []Object
	Keywords      []string // what the model is sure of, best first; some models give none
	Width, Height int      // of the upright photo
	BatchSize     int      // photos in the batch that this one ran in
	Err           error    // why this photo failed; if it is set, nothing else is
}

func convert[From, To any](first *From, count C.size_t, each func(From) To) []To {
	converted := make([]To, count)
	for i, item := range unsafe.Slice(first, count) {
		converted[i] = each(item)
	}
	return converted
}

// whole copies a struct that begins with its size. An earlier libgla's is shorter, and the fields
// that it lacks stay zero.
func whole[Struct any](given *Struct) (copied Struct) {
	size := *(*uintptr)(unsafe.Pointer(given))
	target := unsafe.Slice((*byte)(unsafe.Pointer(&copied)), unsafe.Sizeof(copied))
	copy(target, unsafe.Slice((*byte)(unsafe.Pointer(given)), size))
	return copied
}

func toFloat(value C.float) float32 { return float32(value) }

func toString(text *C.char) string { return C.GoString(text) }

func readCaption(caption C.gla_caption, columns int) Caption {
	count := caption.word_count
	weights := convert(caption.attention, count*C.size_t(columns), toFloat)
	attention := make([][]float32, count)
	for i := range attention {
		attention[i], weights = weights[:columns:columns], weights[columns:]
	}
	return Caption{
		Text:          C.GoString(caption.text),
		Score:         float32(caption.score),
		CutOff:        caption.cut_off != 0,
		Words:         convert(caption.words, count, toString),
		Tokens:        convert(caption.tokens, count, func(token C.int32_t) int32 { return int32(token) }),
		WordScores:    convert(caption.word_scores, count, toFloat),
		Attention:     attention,
		Confidence:    float32(caption.confidence),
		HasConfidence: caption.has_confidence != 0,
	}
}

func readObject(object *C.gla_object) Object {
	box := *(*[4]float32)(unsafe.Pointer(&object.box))
	return Object{C.GoString(object.label), int(object.label_index), float32(object.score), box}
}

func readResult(result C.gla_result) Result {
	if result.status != C.GLA_OK {
		return Result{Err: &Error{Status(result.status), C.GoString(result.message)}}
	}
	read := func(caption *C.gla_caption) Caption { return readCaption(whole(caption), 1+int(result.object_count)) }
	return Result{
		Caption:      read(result.caption),
		Alternatives: convert(result.alternatives, result.alternative_count, read),
		Objects:      convert(result.objects, result.object_count, readObject),
		Keywords:     convert(result.keywords, result.keyword_count, toString),
		Width:        int(result.width),
		Height:       int(result.height),
		BatchSize:    int(result.batch_size),
	}
}
