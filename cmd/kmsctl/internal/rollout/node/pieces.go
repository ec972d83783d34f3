package node

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
)

// Piece is a part of a compressed plan.
type Piece struct {
	Offset int64
	Data   []byte
}

func digestOf(packed []byte) string { return fmt.Sprintf("%x", sha256.Sum256(packed)) }

// Split returns a request without its plan, and the requests that store the plan
// on a node. Each of those holds at most size bytes of it.
func Split(r Request, size int) (rest Request, pieces []Request, err error) {
	packed, err := compress(Request{Plan: r.Plan, Configs: r.Configs, Pods: r.Pods})
	r.Plan, r.Configs, r.Pods, r.KeptPlan = nil, nil, nil, digestOf(packed)
	for data := range slices.Chunk(packed, size) {
		piece := &Piece{Offset: int64(len(pieces) * size), Data: data}
		pieces = append(pieces, Request{Action: KeepPiece, KeptPlan: r.KeptPlan, Piece: piece})
	}
	return r, pieces, err
}

func (h Host) keepPiece(r Request) error {
	if r.Piece == nil {
		return errors.New("the request has no piece")
	}
	file, err := h.openRunFile("plan-"+r.KeptPlan, os.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(r.Piece.Data, r.Piece.Offset)
	return errors.Join(err, file.Close())
}

// join is the inverse of Split. It fails unless every piece has come.
func (h Host) join(r *Request) (whole bool) {
	packed, err := os.ReadFile(h.Tree.Real(path.Join(runDir, "plan-"+path.Base(r.KeptPlan))))
	if err != nil || digestOf(packed) != r.KeptPlan {
		return false
	}
	kept, err := decompress[Request](bytes.NewReader(packed))
	r.Plan, r.Configs, r.Pods = kept.Plan, kept.Configs, kept.Pods
	return err == nil
}
