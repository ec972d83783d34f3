package rollout

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestAQuietRunSaysWhatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		cmd.SetErr(&out)
		d, began := newDialogue(cmd, true), time.Now()
		stop := d.keepTalking()
		d.note("cp1: waiting")
		time.Sleep(50 * time.Second)
		stop()
		at := func(seconds time.Duration) string { return began.Add(seconds * time.Second).Format(time.TimeOnly) }
		must.Equal(t, "the lines", out.String(), at(0)+" cp1: waiting\n"+at(20)+" cp1: waiting (20s so far)\n"+at(40)+" cp1: waiting (40s so far)\n")
	})
}
