package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"slices"
)

// An object is what is kept of a Kubernetes object: its identity, and a digest
// of each field to notice a change by. Its content is not kept.
type object struct {
	Namespace, Name      string
	UID, ResourceVersion string

	fields map[string][sha256.Size]byte
	size   int64 // of its JSON, in bytes
	// unreadable is why the server cannot decrypt it. Only the name is known then.
	unreadable error
}

// managedFields is not content: it is the server's record of who wrote what,
// which the server revises on any update. It drops entries of another API group,
// drops the whole record if it names a removed version, and updates entries for
// fields that the schema has since made atomic.
const managedFields = "metadata.managedFields"

func (o object) String() string {
	if o.Namespace == "" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}

// decodeObject reads the next object. kube-apiserver's JSON is deterministic,
// so fields are compared as text and no number is ever rounded.
func decodeObject(dec *json.Decoder) (object, error) {
	var o object
	var top, metadata map[string]json.RawMessage
	if err := dec.Decode(&top); err != nil {
		return o, err
	}
	// A field that is missing or of the wrong type stays empty.
	_ = json.Unmarshal(top["metadata"], &metadata)
	for name, field := range map[string]*string{"namespace": &o.Namespace, "name": &o.Name, "uid": &o.UID, "resourceVersion": &o.ResourceVersion} {
		_ = json.Unmarshal(metadata[name], field)
	}
	if o.Name == "" || o.ResourceVersion == "" {
		return o, errors.New("not a Kubernetes object with a name and a resourceVersion")
	}
	// The items of a list have no kind or apiVersion; selfLink is not stored.
	delete(top, "kind")
	delete(top, "apiVersion")
	delete(top, "metadata")
	delete(metadata, "resourceVersion")
	delete(metadata, "selfLink")

	o.fields = make(map[string][sha256.Size]byte, len(top)+len(metadata))
	var compact bytes.Buffer
	for prefix, fields := range map[string]map[string]json.RawMessage{"": top, "metadata.": metadata} {
		for name, value := range fields {
			compact.Reset()
			if err := json.Compact(&compact, value); err != nil {
				return o, err
			}
			o.fields[prefix+name] = sha256.Sum256(compact.Bytes())
			o.size += int64(len(name) + compact.Len())
		}
	}
	return o, nil
}

// read replaces o by the object in an answer.
func (o *object) read(r io.Reader) error {
	decoded, err := decodeObject(json.NewDecoder(r))
	if err == nil {
		*o = decoded
	}
	return err
}

// differences names the fields in which the content of two objects differs.
func (o object) differences(other object) []string {
	var names []string
	for name, digest := range o.fields {
		if other.fields[name] != digest {
			names = append(names, name)
		}
	}
	for name := range other.fields {
		if _, ok := o.fields[name]; !ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == managedFields })
}
