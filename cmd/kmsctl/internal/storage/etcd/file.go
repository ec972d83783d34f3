package etcd

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	headSize    = 2 * maxPageSize // holds both headers
	magicOffset = 16
	sectorSize  = 512 // divides every page size
)

var (
	boltMagic = []byte{0xed, 0xda, 0x0c, 0xed}
	gzipMagic = []byte{0x1f, 0x8b}
	zipMagic  = []byte("PK\x03\x04")
)

// SnapshotFile is a snapshot or a member's database, which may be gzipped or zipped.
type SnapshotFile struct {
	Path string
	// MaxUnpacked limits a file that is compressed or piped. Zero is the default.
	MaxUnpacked Size
}

// AddFlags binds f to --snapshot and --max-unpacked-size.
func (f *SnapshotFile) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.Path, "snapshot", "", "etcd snapshot or copy of a member's db, as a `file`, which may be gzipped or zipped")
	f.AddLimitFlag(flags)
}

// AddLimitFlag binds f to --max-unpacked-size alone.
func (f *SnapshotFile) AddLimitFlag(flags *pflag.FlagSet) {
	f.MaxUnpacked = defaultMaxUnpacked
	flags.Var(&f.MaxUnpacked, "max-unpacked-size", "most room in TMPDIR for a compressed or piped snapshot")
}

// damagePolicy says what becomes of a file that is damaged.
type damagePolicy int

const (
	refuseDamaged damagePolicy = iota
	keepDamaged
)

// open returns the database as a file that can be mapped. One that is compressed
// or piped goes through a temporary file.
func (f SnapshotFile) open(ctx context.Context, damage damagePolicy) (db *os.File, err error) {
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer func() {
		if db != file {
			file.Close()
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, errors.New("is a directory; name a snapshot, or a copy of member/snap/db from etcd's data directory")
	}
	r := bufio.NewReaderSize(file, headSize)
	head, _ := r.Peek(headSize) // a short head fails identify
	content, err := decompress(file, info, r, head)
	if err != nil {
		return nil, err
	}
	if content != nil {
		r = bufio.NewReaderSize(content, headSize)
		if head, err = r.Peek(headSize); err != nil && !errors.Is(err, io.EOF) && damage == refuseDamaged {
			return nil, damaged("%v", err)
		}
	}
	if err := identify(head); err != nil && (damage == refuseDamaged || !errors.Is(err, errNotEtcd)) {
		return nil, err
	}
	if content == nil && info.Mode().IsRegular() {
		return file, nil
	}
	return f.unpack(ctx, r, head, damage)
}

// decompress returns the content of a file that starts with head, and is also read by r. It is nil for a file that is not compressed.
func decompress(file *os.File, info fs.FileInfo, r io.Reader, head []byte) (io.Reader, error) {
	switch {
	case bytes.HasPrefix(head, gzipMagic):
		content, err := gzip.NewReader(r)
		if err != nil {
			return nil, damaged("%v", err)
		}
		return content, nil
	case !bytes.HasPrefix(head, zipMagic):
		return nil, nil
	case !info.Mode().IsRegular():
		return nil, errors.New("is a zip archive, whose index is at its end, so it cannot be piped; name the file, or pipe it through funzip")
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("is a zip archive that is truncated or damaged (%w); copy it again, or give what funzip gets out of it to 'kmsctl recover --salvage'", err)
	}
	// An archive that a desktop made also has folders, and hidden files about the others.
	files := slices.DeleteFunc(archive.File, func(f *zip.File) bool { return f.FileInfo().IsDir() || strings.HasPrefix(path.Base(f.Name), ".") })
	if len(files) != 1 {
		return nil, fmt.Errorf("is a zip archive of %d files; extract the snapshot from it first", len(files))
	}
	const encrypted = 1
	content, err := files[0].Open()
	if err != nil || files[0].Flags&encrypted != 0 {
		return nil, errors.New("is a zip archive with a password, or a method other than deflate; extract the snapshot from it first")
	}
	return content, nil
}

var errNotEtcd = errors.New("is not an etcd snapshot or database; take one with 'kmsctl snapshot'")

// identify says what a file is, if it does not start as a database does.
func identify(head []byte) error {
	at := func(offset int, magic string) bool {
		return len(head) > offset && bytes.HasPrefix(head[offset:], []byte(magic))
	}
	switch {
	case len(head) == 0:
		return errors.New("is empty; take a snapshot with 'kmsctl snapshot'")
	case at(magicOffset, string(boltMagic)):
		return nil
	case at(0, string(zipMagic)), at(257, "ustar"):
		return errors.New("is an archive; extract the snapshot from it first")
	case at(0, "\x28\xb5\x2f\xfd"), at(0, "\xfd7zXZ"), at(0, "BZh"), at(0, string(gzipMagic)):
		return errors.New("is compressed in another way than with one pass of gzip or zip; decompress it first")
	}
	if _, found := readHeader(head); found {
		return nil // only the first of its two headers is damaged
	}
	return errNotEtcd
}

type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.r.Read(p)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("is truncated or damaged (%s); copy it again, take a new one with 'kmsctl snapshot', "+
		"or rescue its objects with 'kmsctl recover --salvage'",
		fmt.Sprintf(format, args...))
}
