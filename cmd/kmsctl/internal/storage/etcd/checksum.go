package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// unverifiedMark starts an extra page between the database and its checksum, in
// a snapshot that was rewritten from a file with no checksum. etcd ignores the
// page, and leaves it out of the snapshots of a restored cluster.
const unverifiedMark = "kmsctl: rewritten from a database that had no checksum\n"

// verify checks the SHA-256 that etcd appends to a snapshot, and returns the
// size of what comes before it. A member's database has no checksum.
func verify(ctx context.Context, f *os.File) (size int64, checksummed bool, err error) {
	info, err := f.Stat()
	if err != nil {
		return 0, false, err
	}
	switch size = info.Size(); size % sectorSize {
	case 0:
		return size, false, nil
	case sha256.Size:
		size -= sha256.Size
	default:
		return 0, false, damaged("it ends in the middle of a page")
	}
	task := terminal.Begin(ctx, "checking the snapshot", 0)
	defer task.End()
	got, err := checksum(ctx, f, size)
	if err != nil {
		return 0, false, err
	}
	want := make([]byte, sha256.Size)
	if _, err := f.ReadAt(want, size); err != nil {
		return 0, false, err
	}
	if !bytes.Equal(got, want) {
		return 0, false, damaged("its checksum does not match")
	}
	return size, true, nil
}

func checksum(ctx context.Context, f *os.File, size int64) ([]byte, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, interruptible{ctx, io.NewSectionReader(f, 0, size)}, make([]byte, 1<<20))
	return hash.Sum(nil), err
}

// appendChecksum turns the database of the given size, which was rewritten from
// s, into a snapshot. The new checksum must not vouch for more than s did.
func (s *Snapshot) appendChecksum(ctx context.Context, path string, size int64) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Truncate(size); err != nil {
		return err
	}
	if s.Vouch(ctx) != nil {
		page := make([]byte, s.db.Info().PageSize)
		copy(page, unverifiedMark)
		if _, err := f.WriteAt(page, size); err != nil {
			return err
		}
		size += int64(len(page))
	}
	sum, err := checksum(ctx, f, size)
	if err != nil {
		return err
	}
	if _, err := f.WriteAt(sum, size); err != nil {
		return err
	}
	return f.Close()
}

// readMark looks for unverifiedMark in the size bytes that the checksum covers.
func (s *Snapshot) readMark(size int64) error {
	if !s.Checksummed || size == s.tx.Size() {
		return nil
	}
	start := make([]byte, len(unverifiedMark))
	_, err := s.file.ReadAt(start, s.tx.Size())
	s.unverified = string(start) == unverifiedMark
	return err
}

// Verify reads the whole file at path, which must be a snapshot with its checksum.
func Verify(ctx context.Context, path string) error {
	s, err := OpenSnapshot(ctx, path)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Vouch(ctx)
}

// Vouch returns nil if Scan reads all that the cluster had stored, and otherwise
// says why it may not. One flipped bit in a key can hide an object, and only a checksum shows that.
func (s *Snapshot) Vouch(context.Context) error {
	switch {
	case !s.Checksummed:
		return fmt.Errorf("%s has no checksum, as a member's db has none, so damage could hide an object; take a snapshot with 'kmsctl snapshot'", s.source.Path)
	case s.unverified:
		return fmt.Errorf("%s was re-keyed from a file with no checksum, so damage could hide an object; restore it, check the cluster, and take a new snapshot", s.source.Path)
	}
	return nil
}
