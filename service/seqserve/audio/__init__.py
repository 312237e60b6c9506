"""From a sound file to what a speech model reads: decoding, windows and features. And from segments to subtitles."""
