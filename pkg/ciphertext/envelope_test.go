package ciphertext

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func drawBytes(t *rapid.T, name string, least, most int) []byte {
	return rapid.SliceOfN(rapid.Byte(), least, most).Draw(t, name)
}

func open(envelope []byte, kek KEK) ([]byte, error) {
	msg, err := Parse(envelope)
	if err != nil {
		return nil, err
	}
	return msg.Open(kek)
}

func TestWhatIsSealedOpens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kek := mustKEK(t, drawBytes(t, "kek", KEKSize, KEKSize))
		wrapped, plaintext := drawBytes(t, "wrapped", 1, maxBlob), drawBytes(t, "plaintext", 1, MaxPlaintext)
		first, err := kek.Seal(wrapped, plaintext)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := open(first, kek); err != nil || !bytes.Equal(got, plaintext) {
			t.Fatalf("got %x, %v", got, err)
		}
		second, _ := kek.Seal(wrapped, plaintext)
		salt := headerSize + len(wrapped)
		if bytes.Equal(first[salt:salt+saltSize], second[salt:salt+saltSize]) {
			t.Fatal("two messages share a salt")
		}
	})
}

func TestNoAlteredByteIsAccepted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kek := mustKEK(t, drawBytes(t, "kek", KEKSize, KEKSize))
		envelope, err := kek.Seal(drawBytes(t, "wrapped", 1, 200), drawBytes(t, "plaintext", 1, 64))
		if err != nil {
			t.Fatal(err)
		}
		mask := rapid.ByteMin(1).Draw(t, "mask")
		for i := range envelope {
			altered := slices.Clone(envelope)
			altered[i] ^= mask
			if _, err := open(altered, kek); err == nil {
				t.Fatalf("accepted a change to byte %d", i)
			}
			if _, err := open(envelope[:i], kek); err == nil {
				t.Fatalf("accepted the first %d bytes", i)
			}
		}
	})
}

func TestLimits(t *testing.T) {
	kek := mustKEK(t, make([]byte, KEKSize))
	largest, err := kek.Seal(make([]byte, maxBlob), make([]byte, MaxPlaintext))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := open(largest, kek); err != nil {
		t.Errorf("the largest envelope: %v", err)
	}
	if _, err := Parse(append(largest, 0)); err == nil {
		t.Error("parsed an envelope past the limit")
	}
	for _, sizes := range [][2]int{{0, 1}, {maxBlob + 1, 1}, {1, 0}, {1, MaxPlaintext + 1}} {
		if _, err := kek.Seal(make([]byte, sizes[0]), make([]byte, sizes[1])); err == nil {
			t.Errorf("sealed a blob and a plaintext of %v bytes", sizes)
		}
	}
	if _, err := KEKFrom(make([]byte, 16)); err == nil {
		t.Error("took a short KEK")
	}
	if _, err := (KEK{}).Seal([]byte{1}, []byte{1}); err == nil {
		t.Error("sealed with no KEK")
	}
	if _, err := Parse([]byte("7abc")); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("an unknown digit: %v", err)
	}
}

func TestKEKNeverPrints(t *testing.T) {
	kek := mustKEK(t, bytes.Repeat([]byte{'~'}, KEKSize))
	hidden := struct{ kek KEK }{kek}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d"} {
		fmt.Fprintf(&out, verb+verb+verb, kek, &kek, hidden)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "kek", kek)
	for _, spelling := range []string{"~~~", "7e7e7e7e7e", "126 126", "0x7e, ", "fn5+"} {
		if strings.Contains(out.String(), spelling) {
			t.Errorf("found %q in %s", spelling, &out)
		}
	}
}
