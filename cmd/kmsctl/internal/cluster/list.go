package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"
)

// maxExpiries bounds how often a list may expire with nothing gained.
const maxExpiries = 10

// unsafeDeletion goes with each report of an object that a server cannot decrypt.
const unsafeDeletion = "Do not force its deletion through the API, as Kubernetes 1.37 allows: that also destroys an intact object whose key is only disabled"

var errNotAList = errors.New("not a Kubernetes list")

type page struct {
	metav1.ListMeta
	objects []object
}

// read decodes a list one item at a time, so that a page of large objects is
// never in memory at once. A list that is cut short is an error.
func (p *page) read(r io.Reader) error {
	*p = page{}
	dec := json.NewDecoder(r)
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return errors.Join(errNotAList, err)
	}
	hasItems := false
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return err
		}
		switch key {
		case "metadata":
			err = dec.Decode(&p.ListMeta)
		case "items":
			hasItems, err = true, p.readItems(dec)
		default:
			err = dec.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if _, err := dec.Token(); err != nil || !hasItems {
		return errors.Join(errNotAList, err)
	}
	return nil
}

func (p *page) readItems(dec *json.Decoder) error {
	open, err := dec.Token()
	if err != nil || open == nil {
		return err
	}
	if open != json.Delim('[') {
		return errNotAList
	}
	for dec.More() {
		o, err := decodeObject(dec)
		if err != nil {
			return err
		}
		p.objects = append(p.objects, o)
	}
	_, err = dec.Token()
	return err
}

// A lister reads the objects of resources, page by page.
type lister struct {
	api       *api
	namespace string
	pageSize  int
	seen      map[string]bool // objects already listed
}

func newLister(a *api, namespace string, pageSize int) *lister {
	return &lister{api: a, namespace: namespace, pageSize: pageSize, seen: map[string]bool{}}
}

// list gives each object of res to visit, once, and their number to expect when
// it is known. It sets no resourceVersion, so the first page is current and
// holds every object written before the run began.
//
// An object that the server cannot decrypt fails every page that holds it. The
// pages then shrink until one holds that object alone, and the list steps over it.
func (l *lister) list(ctx context.Context, res Resource, expect func(int), visit func(object) error) error {
	limit, token := l.pageSize, ""
	listed, expiries := 0, 0
	for {
		var p page
		query := url.Values{"limit": {strconv.Itoa(limit)}, "continue": {token}}
		err := l.api.call(ctx, request{path: res.path(l.namespace) + "?" + query.Encode(), read: p.read})
		gone, expired := refused(err, http.StatusGone)
		switch key := unreadableKey(err); {
		case err == nil:
			limit = min(2*limit, l.pageSize)
		case expired && expiries < maxExpiries:
			// The server offers a token that goes on from the same key at a newer
			// revision, which misses only objects written since. Without one the
			// list starts again.
			expiries++
			token = gone.status.Continue
			continue
		case key != "" && limit > 1:
			limit /= 2
			continue
		case key != "":
			if p = l.stepOver(res, key, err); p.Continue != "" && p.Continue != token {
				break
			}
			fallthrough
		default:
			return fmt.Errorf("list %s: %w%s", res, err, listAdvice(err))
		}

		var fresh []object
		for _, o := range p.objects {
			// The UID also spots an object that two groups serve, as they do events.
			if id := o.UID + "/" + o.String(); !l.seen[id] {
				l.seen[id], expiries = true, 0
				fresh = append(fresh, o)
			}
		}
		listed += len(fresh)
		switch {
		case p.Continue == "":
			expect(listed)
		case p.RemainingItemCount != nil && len(fresh) > 0:
			expect(listed + int(*p.RemainingItemCount))
		}
		for _, o := range fresh {
			if err := visit(o); err != nil {
				return err
			}
		}
		if token = p.Continue; token == "" {
			return nil
		}
	}
}

// stepOver returns a page that holds the unreadable object at an etcd key, with
// a token for the objects after it. kube-apiserver's source declares the
// token's format a public API.
func (l *lister) stepOver(res Resource, key string, cause error) page {
	o := object{Name: path.Base(key), UID: key}
	o.unreadable = fmt.Errorf("the API server cannot decrypt it (%w); bring back its provider or key, or see 'kmsctl repair'. %s", cause, unsafeDeletion)
	prefix := path.Dir(key)
	if res.namespaced {
		if o.Namespace = path.Base(prefix); l.namespace == "" {
			prefix = path.Dir(prefix)
		}
	}
	const latestRevision = -1
	token, _ := storage.EncodeContinue(key+"\x00", prefix+"/", latestRevision) // empty for a key of another shape
	return page{ListMeta: metav1.ListMeta{Continue: token}, objects: []object{o}}
}

func listAdvice(err error) string {
	if _, ok := refused(err, http.StatusInternalServerError); ok {
		return "; one object that cannot be decrypted fails a whole list, so keep its provider configured and its key enabled ('kmsctl inspect' shows which are in use)"
	}
	if _, ok := refused(err, http.StatusGatewayTimeout); ok {
		return "; try a smaller --page-size"
	}
	return ""
}
