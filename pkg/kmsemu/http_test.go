package kmsemu

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

const testAuthorization = "AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/kms/aws4_request, Signature=0"

// offline returns a server with alias/k8s, for calls that bypass the network.
func offline(t testing.TB) *Server {
	s, err := Start("")
	if err != nil {
		t.Fatal(err)
	}
	s.Close()
	s.SetAlias("alias/k8s", s.CreateKey("eu-west-1"))
	return s
}

func post(s *Server, target, authorization string, body []byte) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r, _ := http.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header.Set("X-Amz-Target", target)
	r.Header.Set("Authorization", authorization)
	r.Header.Set("X-Amz-Date", time.Now().UTC().Format(amzDateLayout))
	s.handle(w, r)
	return w
}

var encryptBody = kmsMessage{KeyID: "alias/k8s", Plaintext: make([]byte, 32)}.encode()

// FuzzRequest checks that any request gets a well-formed answer, and no 5xx.
func FuzzRequest(f *testing.F) {
	s := offline(f)
	f.Add("TrentService.Encrypt", testAuthorization, encryptBody)
	f.Add("TrentService.Decrypt", testAuthorization, post(s, "TrentService.Encrypt", testAuthorization, encryptBody).Body.Bytes())
	f.Add("TrentService.Decrypt", testAuthorization, []byte(`{"CiphertextBlob":"AQ==","KeyId":7}`))
	f.Add("", testAuthorization, []byte("Action=AssumeRole&RoleArn=arn:aws:iam::1:role/r&RoleSessionName=%3C%3E"))
	f.Add("", "Credential=", []byte("Action=%"))
	f.Fuzz(func(t *testing.T, target, authorization string, body []byte) {
		w := post(s, target, authorization, body)
		decode := json.Unmarshal
		if target == "" {
			decode = xml.Unmarshal
		}
		if err := decode(w.Body.Bytes(), new(struct{})); err != nil || w.Code >= http.StatusInternalServerError {
			t.Errorf("status %d, body %q: %v", w.Code, w.Body, err)
		}
	})
}

func BenchmarkEncrypt(b *testing.B) {
	s := offline(b)
	for b.Loop() {
		if w := post(s, "TrentService.Encrypt", testAuthorization, encryptBody); w.Code != http.StatusOK {
			b.Fatal(w.Body)
		}
	}
}
