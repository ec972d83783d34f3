// Command packaging turns built programs into a release. The targets in
// release.mk compile the programs and then run it from the top of the checkout.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/packaging/internal/release"
)

var errUsage = errors.New("usage: packaging image|push|dist|roots|notices [flags]; `make help` lists the targets that run it")

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "packaging:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	version := flags.String("version", "", "the version stamped into the programs")
	epoch := flags.Int64("epoch", 0, "the date of every file, in seconds since 1970")
	platforms := flags.String("platforms", "", "OS/ARCH pairs, separated by spaces")
	stage := flags.String("stage", "", "the folder that holds OS/ARCH/PROGRAM")
	image := flags.String("image", "", "REGISTRY/NAME[:TAG]; the tag defaults to the version")
	fips := flags.Bool("fips", false, "the programs are FIPS builds")
	arch := flags.String("arch", "", "the architecture of the daemon whose notices to write")
	out := flags.String("out", "dist", "the folder to write to")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	ctx := context.Background()
	switch args[0] {
	case "roots":
		return report(release.WriteRoots(*out))
	case "notices":
		return report(release.WriteDaemonNotices(ctx, *out, *arch))
	}

	r, err := release.New(release.Options{
		Version:   *version,
		FIPS:      *fips,
		Time:      time.Unix(*epoch, 0),
		Platforms: strings.Fields(*platforms),
		Image:     *image,
		Stage:     *stage,
		Systemd:   "packaging/systemd",
	})
	if err != nil {
		return err
	}
	if err := r.StageNotices(ctx); err != nil {
		return err
	}
	switch args[0] {
	case "image":
		return reportImages(r.WriteImages(*out))
	case "dist":
		return report(r.WriteAll(*out))
	case "push":
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		return reportImages(r.Push(ctx))
	}
	return errUsage
}

// report prints what a step made, which scripts read from the last line.
func report(made string, err error) error {
	if err == nil {
		fmt.Println(made)
	}
	return err
}

// reportImages keeps standard output for the daemon's image, which comes last.
func reportImages(made []string, err error) error {
	if err != nil {
		return err
	}
	last := len(made) - 1
	fmt.Fprintln(os.Stderr, strings.Join(made[:last], "\n"))
	return report(made[last], nil)
}
