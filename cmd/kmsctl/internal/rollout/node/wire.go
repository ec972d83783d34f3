package node

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// Flag makes kmsctl rollout answer one request from standard input.
	Flag = "on-node"
	// These start a line of the node's, among whatever a login prints.
	progressMark = "kmsctl-progress-2 "
	answerMark   = "kmsctl-answer-2 "
)

// ErrNoAnswer says that an output holds no answer.
var ErrNoAnswer = errors.New("no answer from kmsctl")

// compress also adds a checksum, which shows a text that was cut short.
func compress[T any](value T) ([]byte, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(value), zip.Close())
	return packed.Bytes(), err
}

func decompress[T any](in io.Reader) (value T, err error) {
	zip, err := gzip.NewReader(in)
	if err != nil {
		return value, err
	}
	data, err := io.ReadAll(zip)
	if err != nil {
		return value, err
	}
	// An older release must not pass over what a newer one asks for.
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return value, decoder.Decode(&value)
}

// Pack returns a request as lines of base64, for Serve to read.
func Pack(r Request) (string, error) {
	packed, err := compress(r)
	var text strings.Builder
	for line := range slices.Chunk(packed, 57) {
		fmt.Fprintln(&text, base64.StdEncoding.EncodeToString(line))
	}
	return text.String(), err
}

func unpack[T any](in io.Reader) (T, error) {
	return decompress[T](base64.NewDecoder(base64.StdEncoding, in))
}

// writeProgress ignores an error, since the work goes on when nobody listens.
func writeProgress(out io.Writer, line string) {
	_, _ = fmt.Fprintf(out, "%s%s\n", progressMark, strings.Join(strings.Fields(line), " "))
}

func writeAnswer(out io.Writer, a Answer) error {
	packed, err := compress(a)
	if err == nil {
		_, err = fmt.Fprintf(out, "%s%s\n", answerMark, base64.StdEncoding.EncodeToString(packed))
	}
	return err
}

// ReadAnswer reads what Serve prints, up to its answer, and passes each line of
// progress on as it comes. progress may be nil.
func ReadAnswer(output io.Reader, progress func(string)) (Answer, error) {
	lines := bufio.NewReader(output)
	for {
		line, err := lines.ReadString('\n')
		if _, packed, found := strings.Cut(line, answerMark); found {
			// SSM's text output puts a tab and standard error after the last line.
			packed, _, _ = strings.Cut(packed, "\t")
			if a, err := unpack[Answer](strings.NewReader(packed)); err == nil {
				return a, nil
			}
		}
		if err != nil {
			return Answer{}, ErrNoAnswer
		}
		if _, text, found := strings.Cut(line, strings.TrimSpace(progressMark)); found && progress != nil {
			progress(strings.TrimSpace(text))
		}
	}
}
