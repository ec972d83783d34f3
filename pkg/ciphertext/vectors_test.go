package ciphertext

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"testing"
)

// The vectors are frozen: add to them, and never change one.
type vector struct {
	Name                                   string
	Ciphertext, Blob, Unwrapped, Plaintext hexBytes
	Context                                map[string]string
	V1Only                                 bool `json:"v1_only"`
	Fails                                  string
}

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

func readVectors(t testing.TB) (valid, invalid []vector) {
	t.Helper()
	data, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		t.Fatal(err)
	}
	var file struct{ Valid, Invalid []vector }
	if err := json.Unmarshal(data, &file); err != nil || len(file.Valid) < 5 || len(file.Invalid) < 19 {
		t.Fatalf("vectors are missing: %v", err)
	}
	return file.Valid, file.Invalid
}

func mustKEK(t interface{ Fatal(...any) }, b []byte) KEK {
	kek, err := KEKFrom(b)
	if err != nil {
		t.Fatal(err)
	}
	return kek
}

func TestValidVectors(t *testing.T) {
	valid, _ := readVectors(t)
	for _, v := range valid {
		t.Run(v.Name, func(t *testing.T) {
			if _, err := Parse(v.Ciphertext); (err != nil) != v.V1Only {
				t.Fatalf("as a v2 ciphertext: %v", err)
			}
			msg, err := Parse(FromV1(v.Ciphertext))
			if err != nil || !bytes.Equal(msg.Blob, v.Blob) {
				t.Fatalf("blob %x, error %v", msg.Blob, err)
			}
			got, context := []byte(v.Unwrapped), map[string]string{"cluster": "example"}
			if msg.Format == Envelope {
				context = KEKContext(context)
				got, err = msg.Open(mustKEK(t, v.Unwrapped))
			} else if !v.V1Only && !bytes.Equal(FromBlob(v.Blob), v.Ciphertext) {
				t.Errorf("written as %x", FromBlob(v.Blob))
			}
			if err != nil || !bytes.Equal(got, v.Plaintext) || !maps.Equal(context, v.Context) {
				t.Errorf("plaintext %x under %v, error %v", got, context, err)
			}
		})
	}
}

func TestInvalidVectors(t *testing.T) {
	_, invalid := readVectors(t)
	for _, v := range invalid {
		t.Run(v.Name, func(t *testing.T) {
			msg, err := Parse(v.Ciphertext)
			if (err != nil) != (v.Fails == "parse") {
				t.Fatalf("should fail at %s, and Parse says %v", v.Fails, err)
			}
			if err != nil {
				return
			}
			if got, err := msg.Open(mustKEK(t, v.Unwrapped)); err == nil {
				t.Errorf("opened as %x", got)
			}
		})
	}
}

// FuzzParse checks that nothing panics, and that only a frozen envelope opens.
func FuzzParse(f *testing.F) {
	valid, invalid := readVectors(f)
	authentic := make(map[string]bool)
	var kek KEK
	for _, v := range valid {
		if Format(v.Ciphertext[0]) == Envelope {
			authentic[string(v.Ciphertext)], kek = true, mustKEK(f, v.Unwrapped)
		}
	}
	for _, v := range append(valid, invalid...) {
		f.Add([]byte(v.Ciphertext))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		msg, err := Parse(FromV1(data))
		if err != nil {
			return
		}
		if len(msg.Blob) == 0 || len(msg.Blob) > maxBlob || !bytes.Contains(data, msg.Blob) {
			t.Fatalf("blob %x", msg.Blob)
		}
		if _, err := msg.Open(kek); (err == nil) != authentic[string(data)] {
			t.Fatalf("Open says %v", err)
		}
	})
}
