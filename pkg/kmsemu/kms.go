package kmsemu

import (
	"encoding/json"
	"fmt"
	"strings"
)

const (
	maxPlaintext = 4096
	maxBlob      = 6144
	algorithm    = "SYMMETRIC_DEFAULT"
)

// kmsMessage has the fields of every request and answer that is emulated.
type kmsMessage struct {
	KeyID      string            `json:"KeyId,omitempty"`
	Plaintext  []byte            `json:"Plaintext,omitempty"`
	Blob       []byte            `json:"CiphertextBlob,omitempty"`
	Context    map[string]string `json:"EncryptionContext,omitempty"`
	Algorithm  string            `json:"EncryptionAlgorithm,omitempty"`
	MaterialID string            `json:"KeyMaterialId,omitempty"`
	ErrorCode  string            `json:"__type,omitempty"`
	ErrorText  string            `json:"message,omitempty"`
}

func (m kmsMessage) encode() []byte {
	body, _ := json.Marshal(m) // Strings and bytes always encode.
	return body
}

func kmsError(r *refusal) []byte {
	return kmsMessage{ErrorCode: r.code, ErrorText: r.message}.encode()
}

func (c *call) parseKMS(target string, body []byte) error {
	c.Action = Action(strings.TrimPrefix(target, "TrentService."))
	var m kmsMessage
	err := json.Unmarshal(body, &m)
	c.KeyID, c.Context, c.plaintext, c.blob = m.KeyID, m.Context, m.Plaintext, m.Blob
	return err
}

// keyFor finds the key that c would use in its region, or nil.
func (s *Server) keyFor(c *call) *key {
	switch c.Action {
	case Encrypt:
		return s.resolve(c.Region, c.KeyID)
	case Decrypt:
		if m := s.materialOf(c.blob); m != nil {
			return s.resolve(c.Region, m.keyID)
		}
	}
	return nil
}

func (s *Server) answerKMS(c *call) ([]byte, *refusal) {
	switch c.Action {
	case Encrypt:
		return encrypt(c)
	case Decrypt:
		return s.decrypt(c)
	default:
		return nil, refuse("UnknownOperationException", fmt.Sprintf("kmsemu answers Encrypt and Decrypt, not %q", c.Action))
	}
}

func encrypt(c *call) ([]byte, *refusal) {
	if c.KeyID == "" {
		return nil, refuse("ValidationException", "KeyId is required")
	}
	if r := checkSize("Plaintext", c.plaintext, maxPlaintext); r != nil {
		return nil, r
	}
	if !c.key.exists() {
		return nil, notFound(c)
	}
	if r := c.key.checkState(); r != nil {
		return nil, r
	}
	blob := c.key.current.seal(c.plaintext, c.Context)
	return kmsMessage{KeyID: c.key.arn, Blob: blob, Algorithm: algorithm}.encode(), nil
}

func (s *Server) decrypt(c *call) ([]byte, *refusal) {
	if r := checkSize("CiphertextBlob", c.blob, maxBlob); r != nil {
		return nil, r
	}
	m := s.materialOf(c.blob)
	if m == nil {
		return nil, refuse("InvalidCiphertextException", "")
	}
	if !c.key.exists() {
		return nil, refuse(AccessDenied, "the ciphertext's key does not exist in this region, or may not be used")
	}
	if c.KeyID != "" {
		switch named := s.resolve(c.Region, c.KeyID); {
		case !named.exists():
			return nil, notFound(c)
		case named != c.key:
			return nil, refuse("IncorrectKeyException", "the KeyId is not that of the ciphertext's key")
		}
	}
	if r := c.key.checkState(); r != nil {
		return nil, r
	}
	plaintext, err := m.open(c.blob, c.Context)
	if err != nil {
		return nil, refuse("InvalidCiphertextException", "")
	}
	return kmsMessage{KeyID: c.key.arn, Plaintext: plaintext, Algorithm: algorithm, MaterialID: m.id}.encode(), nil
}

func checkSize(field string, value []byte, limit int) *refusal {
	if len(value) < 1 || len(value) > limit {
		return refuse("ValidationException", fmt.Sprintf("%s has %d bytes, and must have 1 to %d", field, len(value), limit))
	}
	return nil
}

func notFound(c *call) *refusal {
	return refuse("NotFoundException", fmt.Sprintf("%s does not exist in %s", c.KeyID, c.Region))
}

func (k *key) exists() bool { return k != nil && k.state != Deleted }

func (k *key) checkState() *refusal {
	switch k.state {
	case Disabled:
		return refuse("DisabledException", k.arn+" is disabled.")
	case PendingDeletion:
		return refuse("KMSInvalidStateException", k.arn+" is pending deletion.")
	default:
		return nil
	}
}
