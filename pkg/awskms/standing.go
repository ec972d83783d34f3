package awskms

import (
	"slices"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// standing is what the prober last learnt of a region.
type standing int

const (
	up standing = iota
	down
	// refusing lasts until the region succeeds again: an outage does not
	// undo a refusal.
	refusing
	// sidelined is a replica that refused while an earlier region worked.
	// That is a fault in its set-up and no revocation, so it is left out.
	sidelined
)

// findings are what the probes have learnt of a region.
type findings struct {
	standing     standing
	silent       bool         // the latest probe met an outage
	unreported   *fault.Error // a refusal that no Probe has returned yet
	reportedDown bool         // in the log
	judged       time.Time    // when the latest probe that got a verdict here began
}

// record updates a region's standing with a probe that began at began.
func (c *Client) record(rs *regions, began time.Time, o outcome) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := o.region
	if began.Before(r.judged) || c.life.Err() != nil {
		return
	}
	r.silent = o.err != nil && !o.err.Class.IsRefusal()
	switch {
	case o.err == nil:
		if !r.replica() {
			rs.stillRead = nil
		}
		r.standing, r.judged, r.unreported = up, began, nil
	case o.err.Class.IsRefusal():
		r.judged, r.unreported = began, o.err
		if r.standing != sidelined {
			r.standing = refusing
		}
	case r.standing == up:
		r.standing = down
	}
	for _, later := range rs.all {
		worked := func(earlier *region) bool { return earlier.standing == up && !earlier.judged.Before(later.judged) }
		if later.standing == refusing && slices.ContainsFunc(rs.all[:later.rank], worked) {
			later.standing = sidelined
		}
	}

	works := o.err == nil
	c.metrics.setRegionUp(r.name, works)
	if len(rs.all) > 1 && works == r.reportedDown {
		r.reportedDown = !works
		if works {
			c.log.Info("region works again", "region", r.name)
		} else {
			c.log.Warn("region does not work", "region", r.name, "cause", o.err.Cause, "remedy", o.err.Fix)
		}
	}
}

// verdict picks a probe's outcome from the answers so far, if they settle it.
// Once patience has run out, a success overtakes the regions still silent.
func (rs *regions) verdict(answers map[*region]outcome, patient bool) (outcome, bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	var silent []*region
	for _, r := range rs.eligible(false) {
		o, answered := answers[r]
		switch {
		case !answered && (patient || r.standing == refusing):
			return outcome{}, false
		case !answered:
			silent = append(silent, r)
		case r.standing == refusing && len(silent) > 0:
			return outcome{}, false
		case r.standing == refusing:
			if r.unreported != nil {
				o = outcome{region: r, res: o.res.keyOnly(), err: r.unreported}
				r.unreported = nil
			}
			return o, true
		case o.err == nil:
			for _, r := range silent {
				r.standing = down
			}
			return o, true
		}
	}
	return answers[rs.all[0]], len(silent) == 0
}

// eligible lists the regions that may be asked, in the operator's order.
// Nothing goes past a region that refused, except past home if pastHome is
// set. The caller holds mu.
func (rs *regions) eligible(pastHome bool) []*region {
	var list []*region
	for _, r := range rs.all {
		if r.standing != sidelined {
			list = append(list, r)
		}
		if r.standing == refusing && (r.replica() || !pastHome) {
			break
		}
	}
	return list
}

// route lists the regions for op, with those that do not answer at the end.
func (rs *regions) route(op *operation) []*region {
	if len(rs.all) == 1 {
		return rs.all
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	pastHome := op.anyKey && len(rs.stillRead) > 0
	var first, last []*region
	for _, r := range rs.eligible(pastHome) {
		if r.standing == down || r.silent && pastHome && !r.replica() {
			last = append(last, r)
		} else {
			first = append(first, r)
		}
	}
	return append(first, last...)
}

// recordRecheck takes in the home region's answer to Recheck. A refusal does
// not name its key, so it counts against them all until they pass again.
func (rs *regions) recordRecheck(keyARN string, err error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	switch {
	case err == nil && rs.all[0].standing == refusing:
		if rs.stillRead == nil {
			rs.stillRead = make(map[string]bool)
		}
		rs.stillRead[keyARN] = true
	case err != nil && !fault.ClassOf(err).IsTransient():
		rs.stillRead = nil
	}
}

// mayFailOver reports whether a replica's decryption under a key may be used.
func (rs *regions) mayFailOver(keyARN string) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.all[0].standing != refusing || rs.stillRead[keyARN]
}
