"""The words that every other folder uses: options, state, columns and types. No I/O."""
