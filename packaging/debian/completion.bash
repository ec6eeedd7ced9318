complete -C muster muster
