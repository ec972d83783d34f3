//go:build e2e && linux

package rollout_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// accounts stands before the emulator, which has one account, makes up its ARNs
// and has no policy on a call's source.
type accounts struct {
	kms     *kmsemu.Server
	url     string
	renamed atomic.Pointer[renaming]
	// sourced holds the ciphertexts that were made for a source ARN. A call for one opens no others.
	sourced sync.Map
}

// A renaming shows one of the emulator's keys under another ARN.
type renaming struct{ inside, outside []byte }

func startAccounts(t *testing.T, kms *kmsemu.Server) *accounts {
	a := &accounts{kms: kms}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.url = server.URL
	return a
}

// createForeignKey returns the ARN of a new key of another account.
func (a *accounts) createForeignKey(region string) string {
	key := a.kms.CreateKey(region)
	foreign := strings.Replace(key, ":111122223333:", ":444455556666:", 1)
	a.rename(key, foreign)
	return foreign
}

func (a *accounts) rename(key, arn string) { a.renamed.Store(&renaming{[]byte(key), []byte(arn)}) }

func (a *accounts) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	names := cmp.Or(a.renamed.Load(), new(renaming))
	request, _ := io.ReadAll(r.Body) // the emulator refuses half of one
	hasSource := r.Header.Get("x-amz-source-arn") != ""
	if _, own := a.sourced.Load(blobIn(request)); hasSource && !own && blobIn(request) != "" {
		http.Error(w, `{"__type": "AccessDeniedException", "message": "not for this source"}`, http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(request, names.outside, names.inside)))
	answer := httptest.NewRecorder()
	a.kms.Handler().ServeHTTP(answer, r)
	if hasSource {
		a.sourced.Store(blobIn(answer.Body.Bytes()), true)
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(bytes.ReplaceAll(answer.Body.Bytes(), names.inside, names.outside))
}

func blobIn(message []byte) string {
	var fields struct{ CiphertextBlob string }
	_ = json.Unmarshal(message, &fields) // STS's are not JSON, and have none
	return fields.CiphertextBlob
}
