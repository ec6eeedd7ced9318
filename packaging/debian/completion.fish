complete -f -c muster -a '(env COMP_LINE=(commandline -cp) muster)'
