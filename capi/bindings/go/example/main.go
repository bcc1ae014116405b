// Prints a caption for each photo, and gives each one a minute: example BUNDLE PHOTO...
// With --details first, any confidence and keywords follow it, with tabs between.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"gla"
)

var details = flag.Bool("details", false, "add the confidence and the keywords")

func caption(captioner *gla.Captioner, path string) (string, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	result, err := captioner.Caption(ctx, gla.Photo{Data: file})
	if *details && result.HasConfidence {
		fields := []string{result.Text, fmt.Sprintf("%.2f", result.Confidence)}
		return strings.Join(append(fields, result.Keywords...), "\t"), nil
	}
	return result.Text, err
}

func warn(level gla.LogLevel, message string) {
	if level >= gla.LogWarning {
		log.Print("warning: ", message)
	}
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() < 2 {
		log.Fatal("usage: example [--details] BUNDLE PHOTO...")
	}
	captioner, err := gla.Open(flag.Arg(0), gla.Options{Log: warn})
	if err != nil {
		log.Fatal(err)
	}
	defer captioner.Close()
	for _, path := range flag.Args()[1:] {
		text, err := caption(captioner, path)
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		fmt.Println(text)
	}
}
