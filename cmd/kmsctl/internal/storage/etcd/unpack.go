package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

const (
	// defaultMaxUnpacked is above the 8 GiB that etcd recommends as its largest quota.
	defaultMaxUnpacked = 10 << 30
	// spareRoom is more than the unused end of a member's database, which bbolt
	// extends 16 MiB at a time.
	spareRoom = 64 << 20
)

// Size is a flag for a number of bytes, such as 16Gi.
type Size int64

func (s Size) String() string { return resource.NewQuantity(int64(s), resource.BinarySI).String() }

// Type implements pflag.Value.
func (Size) Type() string { return "size" }

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	q, err := resource.ParseQuantity(strings.TrimSuffix(strings.TrimSpace(text), "B"))
	if err != nil || q.Value() < 1 {
		return errors.New("give a size such as 16Gi")
	}
	*s = Size(q.Value())
	return nil
}

// unpack copies a database that starts with head to a temporary file. A header
// states the size, so most files that are too large fail before any is written.
func (f SnapshotFile) unpack(ctx context.Context, r io.Reader, head []byte, damage damagePolicy) (*os.File, error) {
	limit := int64(cmp.Or(f.MaxUnpacked, defaultMaxUnpacked))
	tooLarge := fmt.Errorf("unpacks to more than the limit of %v; raise it with --max-unpacked-size, or unpack the file first", Size(limit))
	h, found := readHeader(head)
	switch {
	case !found && damage == refuseDamaged:
		return nil, damaged("its header is unreadable")
	case found && h.size() > limit:
		return nil, tooLarge
	case found && h.size()+spareRoom < limit:
		limit, tooLarge = h.size()+spareRoom, damaged("it goes on long after the %d bytes that its header states", h.size())
		if damage == keepDamaged {
			r = io.LimitReader(r, limit)
		}
	}

	const advice = "%w; set TMPDIR to a folder with room for the unpacked snapshot"
	tmp, err := os.CreateTemp("", "kmsctl-snapshot-")
	if err != nil {
		return nil, fmt.Errorf(advice, err)
	}
	// Unlinked at once, since it may hold plaintext Secrets and must not
	// outlive the process however that ends.
	if err := os.Remove(tmp.Name()); err != nil {
		tmp.Close()
		return nil, fmt.Errorf(advice, err)
	}
	task := terminal.Begin(ctx, "unpacking the snapshot", 0)
	defer task.End()
	w := &sparseWriter{file: tmp}
	size, err := io.Copy(w, interruptible{ctx, io.LimitReader(r, min(limit, math.MaxInt64-1)+1)})
	switch writeErr := cmp.Or(w.err, tmp.Truncate(size)); {
	case ctx.Err() != nil:
		err = ctx.Err()
	case writeErr != nil:
		err = fmt.Errorf(advice, writeErr)
	case size > limit:
		err = tooLarge
	case err != nil && damage == refuseDamaged:
		err = damaged("%v", err)
	default:
		return tmp, nil
	}
	tmp.Close()
	return nil, err
}

// sparseWriter leaves a hole for a run of zeros, which takes no room on disk.
type sparseWriter struct {
	file   *os.File
	offset int64
	err    error
}

func (w *sparseWriter) Write(p []byte) (n int, err error) {
	if n = len(p); bytes.Count(p, []byte{0}) < n {
		n, w.err = w.file.WriteAt(p, w.offset)
	}
	w.offset += int64(n)
	return n, w.err
}
