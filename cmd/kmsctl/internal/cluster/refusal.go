package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// A refusal is an HTTP error, from kube-apiserver or from a proxy before it.
type refusal struct {
	code       int
	status     metav1.Status // empty unless kube-apiserver wrote the answer
	body       []byte
	retryAfter time.Duration
}

func readRefusal(resp *http.Response) *refusal {
	r := &refusal{code: resp.StatusCode}
	r.body, _ = io.ReadAll(io.LimitReader(resp.Body, 1<<20)) // the HTTP status alone will do
	if err := json.Unmarshal(r.body, &r.status); err != nil {
		r.status = metav1.Status{}
	}
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		r.retryAfter = time.Duration(min(max(seconds, 0), 60)) * time.Second
	}
	return r
}

func (r *refusal) Error() string {
	text := fmt.Sprintf("%d %s", r.code, http.StatusText(r.code))
	if r.status.Message != "" {
		text += ": " + terminal.Printable(fmt.Sprintf("%.600s", r.status.Message))
	}
	return text
}

// Status lets k8s.io/apimachinery/pkg/api/errors tell refusals apart.
func (r *refusal) Status() metav1.Status {
	status := r.status
	status.Code = int32(r.code)
	return status
}

// names reports whether the refusal is about this very object, rather than its
// namespace or a resource that a starting server does not serve yet.
func (r *refusal) names(res Resource, name string) bool {
	d := r.status.Details
	return d != nil && d.Name == name && d.Kind == res.name
}

// refused returns the refusal in err if it has the given HTTP status.
func refused(err error, code int) (*refusal, bool) {
	r, ok := errors.AsType[*refusal](err)
	return r, ok && r.code == code
}

// kube-apiserver gives these failures no reason of their own, so only its
// message tells them apart.
var (
	webhookDenial = regexp.MustCompile(`^admission webhook "[^"]*" denied the request`)
	undecryptable = regexp.MustCompile(`unable to transform key "([^"]+)"`)
	pluginOutage  = regexp.MustCompile(`code = (Unavailable|DeadlineExceeded|ResourceExhausted|Canceled)`)
)

// byWebhook reports whether a webhook denied the request, which it may do with any HTTP status.
func (r *refusal) byWebhook() bool { return webhookDenial.MatchString(r.status.Message) }

// outOfSpace reports whether etcd refused a write because it is at its quota.
func outOfSpace(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && strings.Contains(r.status.Message, rpctypes.ErrNoSpace.Error())
}

// unreadableKey returns the etcd key of the object that failed a list because it
// cannot be decrypted. It is empty for any other error, an outage of KMS included.
func unreadableKey(err error) string {
	r, ok := refused(err, http.StatusInternalServerError)
	if !ok || pluginOutage.MatchString(r.status.Message) {
		return ""
	}
	if d := r.status.Details; r.status.Reason == metav1.StatusReasonStoreReadError && d != nil && len(d.Causes) > 0 {
		return d.Causes[0].Field
	}
	if match := undecryptable.FindStringSubmatch(r.status.Message); match != nil {
		return match[1]
	}
	return ""
}

// serverWide reports whether an error would meet any other object too.
func serverWide(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && !r.byWebhook() && unreadableKey(err) == "" && (r.code == http.StatusUnauthorized || r.code >= http.StatusInternalServerError)
}
