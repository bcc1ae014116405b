package gla

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// tests/capi/test_bindings.py fills this folder, and describes its files.
var data = os.Getenv("GLA_BINDING_DATA")

const photoCount, width, height = 4, 70, 31

var background = context.Background()

var searches = map[string][]SearchOption{
	"default": nil,
	"lengths": {BeamSize(8), NBest(4), MinLength(3), MaxLength(5), LengthPenalty(1.5)},
	"words":   {Prefix("w7 w9"), BannedWords("w3", "w30"), NoRepeatNgramSize(2)},
	"lifted":  {BannedWords()},
}

func TestMain(m *testing.M) {
	if data == "" {
		fmt.Println("GLA_BINDING_DATA is not set; run pytest tests/capi/test_bindings.py")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

func read(name string, values ...any) []byte {
	content, err := os.ReadFile(filepath.Join(data, fmt.Sprintf(name, values...)))
	if err != nil {
		panic(err)
	}
	return content
}

func file(i int) Photo { return Photo{Data: read("%d.png", i)} }

func frame(i int) Photo {
	return Photo{Data: read("%d.bgr", i), Format: BGR, Width: width, Height: height, Stride: 3*width + 6}
}

func open(t *testing.T, options Options) *Captioner {
	captioner, err := Open(filepath.Join(data, "bundle"), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { captioner.Close() })
	return captioner
}

func want(t *testing.T, err, kind error, cause string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(fmt.Sprint(err), cause) {
		t.Errorf("got %v, want %v with %q", err, kind, cause)
	}
}

func wantPythons(t *testing.T, result Result, search string, photo int) {
	t.Helper()
	text := fmt.Sprintln(result.Err == nil, result.Width, result.Height, result.Keywords)
	for _, c := range append([]Caption{result.Caption}, result.Alternatives...) {
		text += fmt.Sprintln(c.Text, c.Score, c.CutOff, c.Words, c.Tokens, c.WordScores, c.Attention)
		text += fmt.Sprintln(c.HasConfidence, c.Confidence)
	}
	for _, o := range result.Objects {
		text += fmt.Sprintln(o.Label, o.LabelIndex, o.Score, o.Box)
	}
	found := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(text))
	expected := strings.Fields(string(read("%d.%s", photo, search)))
	same := len(found) == len(expected)
	for i := 0; same && i < len(found); i++ {
		a, errA := strconv.ParseFloat(found[i], 64)
		b, errB := strconv.ParseFloat(expected[i], 64)
		same = found[i] == expected[i] || errA == nil && errB == nil && math.Abs(a-b) <= 1e-3
	}
	if !same {
		t.Errorf("photo %d, search %s: got %v (%v), want %v", photo, search, found, result.Err, expected)
	}
}

func TestGoroutinesSharingACaptionerGetPythonsResults(t *testing.T) {
	captioner := open(t, Options{Threads: 1, Log: func(LogLevel, string) {}})
	var group sync.WaitGroup
	for name, options := range searches {
		for _, load := range []func(int) Photo{file, frame} {
			group.Add(1)
			go func(name string, options []SearchOption, load func(int) Photo) {
				defer group.Done()
				for i := 0; i < 5*photoCount; i++ {
					result, _ := captioner.Caption(background, load(i%photoCount), options...)
					wantPythons(t, result, name, i%photoCount)
				}
			}(name, options, load)
		}
	}
	group.Wait()
}

func TestAnEarlierModelGivesNoKeywordsOrConfidence(t *testing.T) {
	captioner, err := Open(filepath.Join(data, "earlier"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer captioner.Close()
	result, err := captioner.Caption(background, file(0))
	if err != nil || len(result.Keywords) != 0 || result.HasConfidence || captioner.Info().GivesConfidence {
		t.Errorf("got %v and %v", result, err)
	}
}

func TestFieldsThatAnEarlierLibraryLacksAreZero(t *testing.T) {
	given := [3]uintptr{16, 7, 9}
	if found := whole(&given); found != [3]uintptr{16, 7, 0} {
		t.Errorf("got %v", found)
	}
}

func TestABadPhotoFailsAlone(t *testing.T) {
	captioner, short := open(t, Options{}), frame(0)
	short.Data = short.Data[:100]
	results, err := captioner.CaptionAll(background, []Photo{file(0), {}, short, frame(1)})
	if err != nil {
		t.Fatal(err)
	}
	wantPythons(t, results[0], "default", 0)
	want(t, results[1].Err, ErrBadPhoto, "empty")
	want(t, results[2].Err, ErrInvalidArgument, "size is 100")
	wantPythons(t, results[3], "default", 1)
	_, err = captioner.Caption(background, Photo{Data: []byte("text")})
	want(t, err, ErrBadPhoto, "not one of JPEG")
	if results, err = captioner.CaptionAll(background, nil); len(results) != 0 || err != nil {
		t.Errorf("no photos gave %v and %v", results, err)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	_, err := Open("absent", Options{Log: func(LogLevel, string) {}})
	want(t, err, ErrBadBundle, "absent")
	_, err = Open(filepath.Join(data, "bundle")+"\x00", Options{})
	want(t, err, ErrInvalidArgument, "NUL")
	for cause, options := range map[string]Options{
		"device": {Device: 7}, "encoder": {Encoder: 7}, "decoder": {Decoder: 7},
		"GPUIndex": {GPUIndex: -1}, "batch_wait_us": {BatchWait: 2 * time.Minute},
	} {
		_, err = Open(filepath.Join(data, "bundle"), options)
		want(t, err, ErrInvalidArgument, cause)
	}
	captioner := open(t, Options{})
	for cause, option := range map[string]SearchOption{
		"beam_size is 17": BeamSize(17), "4294967297": BeamSize(1<<32 + 1), "-32768": NBest(-32768),
		"Prefix holds a NUL": Prefix("w7\x00"), "BannedWords holds a NUL": BannedWords("\x00"),
	} {
		_, err = captioner.Caption(background, file(0), option)
		want(t, err, ErrInvalidArgument, cause)
	}
}

func TestInfoSaysWhatRuns(t *testing.T) {
	info := open(t, Options{Threads: 1, BatchSize: 3, QueueSize: 7}).Info()
	found := Version() + " " + strings.Trim(fmt.Sprint(info), "{}")
	if expected := string(read("info")); found != expected {
		t.Errorf("got %q, want %q", found, expected)
	}
}

// The model's thread logs each batch as it starts, so a log that blocks holds the batch there.
func openHeld(t *testing.T, queueSize int) (captioner *Captioner, started chan bool, release func()) {
	started, held := make(chan bool, 100), make(chan bool)
	captioner = open(t, Options{QueueSize: queueSize, Log: func(level LogLevel, _ string) {
		if level == LogDebug {
			started <- true
			<-held
		}
	}})
	var once sync.Once
	release = func() { once.Do(func() { close(held) }) }
	t.Cleanup(release)
	return captioner, started, release
}

func TestADeadlineEndsTheCallAndFreesItsPlace(t *testing.T) {
	captioner, _, _ := openHeld(t, 1)
	// The model never finishes, so only libgla's own deadline can make room for the second call.
	for expired, attempts := 0, 0; expired < 2; attempts++ {
		ctx, cancel := context.WithTimeout(background, 50*time.Millisecond)
		_, err := captioner.Caption(ctx, frame(0))
		if errors.Is(err, ErrBusy) && attempts < 1000 {
			<-ctx.Done()
		} else {
			want(t, err, context.DeadlineExceeded, "")
			expired++
		}
		cancel()
	}
}

func TestCancellingReturnsWhileTheModelRuns(t *testing.T) {
	captioner, started, _ := openHeld(t, 1)
	ctx, cancel := context.WithCancel(background)
	go func() {
		<-started
		cancel()
	}()
	_, err := captioner.Caption(ctx, frame(0))
	want(t, err, context.Canceled, "")
	_, err = captioner.Caption(ctx, frame(0))
	want(t, err, context.Canceled, "")
	_, err = captioner.Caption(background, frame(0))
	want(t, err, ErrBusy, "no room")
}

func TestCloseLetsTheCallInFlightFinish(t *testing.T) {
	captioner, started, release := openHeld(t, 1)
	inFlight := make(chan Result)
	go func() {
		result, _ := captioner.Caption(background, frame(2))
		inFlight <- result
	}()
	<-started
	closed := make(chan error)
	for i := 0; i < 4; i++ {
		go func() { closed <- captioner.Close() }()
	}
	var err error = ErrBusy
	for errors.Is(err, ErrBusy) {
		_, err = captioner.Caption(background, frame(0))
	}
	want(t, err, ErrClosed, "closed")
	release()
	wantPythons(t, <-inFlight, "default", 2)
	for i := 0; i < 4; i++ {
		<-closed
	}
}

func TestStructsHaveTheHeadersLayout(t *testing.T) {
	found := ""
	for _, member := range reflect.VisibleFields(reflect.TypeOf(cStructs{})) {
		found += fmt.Sprintln(member.Name, member.Type.Size())
		for _, field := range reflect.VisibleFields(member.Type) {
			if field.Name != "_" {
				found += fmt.Sprintln(field.Name, field.Offset, field.Type.Size())
			}
		}
	}
	if expected := string(read("layout")); found != expected {
		t.Errorf("got\n%s\nwant\n%s", found, expected)
	}
}
