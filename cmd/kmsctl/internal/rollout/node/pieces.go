package node

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// Piece is a part of a compressed plan.
type Piece struct {
	Offset int64
	Data   []byte
}

func digestOf(packed []byte) string { return fmt.Sprintf("%x", sha256.Sum256(packed)) }

// Split returns the KeptPlan that stands for a plan, and the requests that store
// it on a node. Each holds at most size bytes of it.
func Split(p *plan.Plan, size int) (keptPlan string, pieces []Request, err error) {
	packed, err := compress(p)
	keptPlan = digestOf(packed)
	for data := range slices.Chunk(packed, size) {
		piece := &Piece{Offset: int64(len(pieces) * size), Data: data}
		pieces = append(pieces, Request{Action: KeepPiece, KeptPlan: keptPlan, Piece: piece})
	}
	return keptPlan, pieces, err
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

// keptPlan returns nil unless every piece has come.
func (h Host) keptPlan(digest string) *plan.Plan {
	packed, err := os.ReadFile(h.Tree.Real(path.Join(runDir, "plan-"+path.Base(digest))))
	if err != nil || digestOf(packed) != digest {
		return nil
	}
	p, _ := decompress[*plan.Plan](bytes.NewReader(packed))
	return p
}
