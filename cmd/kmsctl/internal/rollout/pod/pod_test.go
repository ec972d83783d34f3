package pod

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestOnlyAWholeOutputSucceeds(t *testing.T) {
	whole := "a note\nno line end\n" + fmt.Sprintf(receiptFormat, 0, 10)
	for cut := range len(whole) + 1 {
		var notes strings.Builder
		r := &receiptReader{to: &notes}
		for _, b := range []byte(whole[:cut]) {
			must.Get(r.Write([]byte{b}))
		}
		if err := r.verdict(10); errors.Is(err, ErrCutOff) != (cut < len(whole)) {
			t.Errorf("after %q: %v", whole[:cut], err)
		}
		if cut == len(whole) && (notes.String() != "a note\nno line end\n" || !errors.Is(r.verdict(9), ErrCutOff)) {
			t.Errorf("the notes are %q, and 9 bytes of 10 give %v", &notes, r.verdict(9))
		}
	}
	r := &receiptReader{to: new(strings.Builder)}
	fmt.Fprintf(r, receiptFormat, 1, 0)
	if err := r.verdict(0); !errors.Is(err, ExitError{1}) {
		t.Errorf("got %v", err)
	}
}

func TestAPodOutlivesItsWorkAndThenEnds(t *testing.T) {
	for name, c := range map[string]struct {
		work    time.Duration
		deleted bool
		want    time.Duration
	}{
		"a short command": {time.Millisecond, false, time.Minute + idleLimit},
		"a long step":     {time.Hour, false, time.Minute + time.Hour + idleLimit},
		"deleted in one":  {time.Hour, true, time.Minute + time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "busy")
			synctest.Test(t, func(t *testing.T) {
				ctx, terminate := context.WithCancel(t.Context())
				defer terminate()
				go func() {
					time.Sleep(time.Minute + time.Millisecond)
					descriptor := must.Get(keepAlive(path))
					defer syscall.Close(descriptor)
					if c.deleted {
						terminate()
					}
					time.Sleep(c.work)
				}()
				began := time.Now()
				must.Do(t, hold(ctx, path))
				if late := time.Since(began) - c.want; late < 0 || late > 3*time.Second {
					t.Errorf("it ended after %s, want %s", time.Since(began), c.want)
				}
			})
		})
	}
}
