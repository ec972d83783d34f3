package config

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

const (
	// maxSocketPath is what Linux allows.
	maxSocketPath = 107
	fixKey        = "give a KMS key ARN (arn:aws:kms:REGION:ACCOUNT:key/ID), a key id or alias/NAME"
)

// readKeys pairs --key, --listen and --encryption-context by position.
func (p *parser) readKeys() {
	keys, sockets := items(p.keys), items(p.sockets)
	if p.client {
		sockets = nil
		for i := range keys {
			sockets = append(sockets, "/"+strconv.Itoa(i))
		}
	}
	switch {
	case len(keys) == 0 && !p.client:
		p.refuse("key", "no key is given", fixKey)
	case len(keys) != len(sockets):
		p.refuse("listen", fmt.Sprintf("the number of sockets (%d) is not the number of --key values (%d)", len(sockets), len(keys)),
			"give one socket for each key, in the same order")
	}
	if len(keys) > 0 && len(p.contexts) > len(keys) {
		p.warn("encryption-context", "it is given more often than --key, and new data goes under the first alone",
			"leave them if data is stored: builds of kubernetes-sigs/aws-encryption-provider before November 2024 merged them, and that data still reads")
	}

	all := make([]Key, max(len(keys), len(sockets), len(p.contexts)))
	for i, key := range p.each(keys) {
		name, err := keyname.Parse(key)
		if err != nil {
			p.refuse("key", err.Error(), fixKey)
			continue
		}
		all[i].Name = name
	}
	for i, socket := range p.each(sockets) {
		all[i].Socket = p.readSocket(socket)
		same := func(k Key) bool { return path.Clean(k.Socket) == path.Clean(all[i].Socket) }
		if all[i].Socket != "" && slices.ContainsFunc(all[:i], same) {
			p.refuse("listen", quote(socket)+" is given twice", "give each key a socket of its own")
		}
	}
	for i, text := range p.each(p.contexts) {
		all[i].Context = p.readContext("encryption-context", text)
	}
	merged := make(map[string]string)
	for _, key := range all {
		maps.Copy(merged, key.Context)
		if p.client && len(keys) == 0 {
			p.PreviousContexts = append(p.PreviousContexts, key.Context)
		}
	}
	switch {
	case len(p.contexts) < 2:
	case len(keys) == 1:
		all[0].FormerContext = merged
	case p.client && len(keys) == 0:
		p.PreviousContexts = append(p.PreviousContexts, merged)
	}
	p.Keys = all[:len(keys)]
}

func (p *parser) readSocket(value string) string {
	socket := value
	if rest, ok := strings.CutPrefix(value, "unix:"); ok {
		socket = strings.TrimPrefix(rest, "//")
		if strings.HasPrefix(socket, "/@") { // kube-apiserver's spelling of an abstract socket
			socket = socket[1:]
		}
	}
	fix := "give a path such as " + DefaultSocket
	switch {
	case socket == "":
		p.refuse("listen", "a socket path is empty", fix)
	case strings.ContainsAny(socket, "<>") || strings.Contains(socket, "{{") || strings.Contains(socket, "${") || strings.Contains(socket, "$("):
		p.refuse("listen", quote(value)+" is an unfilled placeholder", fix)
	case strings.Contains(socket, "://") || strings.HasPrefix(socket, ":") || strings.ContainsFunc(socket, unicode.IsControl):
		p.refuse("listen", quote(value)+" is not the path of a unix socket", fix)
	case strings.HasSuffix(socket, "/"):
		p.refuse("listen", quote(value)+" is a folder", "add the socket's file name")
	case len(socket) > maxSocketPath:
		p.refuse("listen", fmt.Sprintf("%s has %d bytes, and a socket's path may have %d", quote(value), len(socket), maxSocketPath), "give a shorter path")
	case strings.HasPrefix(socket, "@"):
		p.warn("listen", quote(value)+" is an abstract socket, which every process on this network can use", fix)
	case !path.IsAbs(socket):
		p.warn("listen", quote(value)+" is a relative path", fix)
	}
	return socket
}

func (p *parser) readContext(flag, text string) map[string]string {
	ec, err := ParseContext(text)
	if err != nil {
		p.refuse(flag, err.Error(), "write name=value,name=value, with double quotes around a pair that holds a comma")
		return nil
	}
	for name, value := range ec {
		if name != usertext.Tidy(name) || value != usertext.Tidy(value) || strings.HasPrefix(name, "'") {
			p.warn(flag, quote(text)+" has blanks or quotes, which are kept as part of it",
				"leave them if data is already stored, since it reads only under the same bytes")
			break
		}
	}
	return ec
}

// ParseContext reads one value of --encryption-context: a CSV record of
// name=value. It must give the same pairs as the upstream plugin for any text that
// the upstream plugin accepts, so it tidies nothing.
func ParseContext(text string) (map[string]string, error) {
	record := strings.Trim(text, "[]")
	if record == "" {
		return nil, nil
	}
	pairs, err := csv.NewReader(strings.NewReader(record)).Read()
	if err != nil {
		return nil, errors.New(quote(text) + " is not one CSV record")
	}
	ec := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, errors.New(quote(pair) + " has no \"=\"")
		}
		if strings.EqualFold(name, ciphertext.PurposeKey) {
			return nil, errors.New("the name " + ciphertext.PurposeKey + " is reserved for the plugin")
		}
		ec[name] = value
	}
	return ec, nil
}

func defaultSocketMode(group string) fs.FileMode {
	if group != "" {
		return 0o660
	}
	return 0o600
}

func (p *parser) readSocketAccess() {
	p.SocketMode = defaultSocketMode(p.SocketGroup)
	if p.socketMode == "" {
		return
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(p.socketMode, "0o"), 8, 9)
	if err != nil || mode&0o600 != 0o600 {
		p.refuse("socket-mode", quote(p.socketMode)+" is not an octal mode that lets the owner read and write", "give 0600 or 0660")
		return
	}
	p.SocketMode = fs.FileMode(mode)
	if mode&0o002 != 0 {
		p.warn("socket-mode", "every user of this node can decrypt through the socket", "use 0660 with --socket-group")
	}
	if p.SocketGroup != "" && mode&0o020 == 0 {
		p.warn("socket-mode", "--socket-group cannot connect without write permission", "use 0660")
	}
}
